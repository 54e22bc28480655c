"""What transformers, sentence-transformers and timm compute from a model's folder."""

import json
import warnings

import numpy as np

with warnings.catch_warnings(action="ignore"):
    import sentence_transformers
    import timm
    import torch
    import transformers
from formats.hub.comparing import PAIRS, TEXTS, epsilon_for, photographs

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()


class Oracle:
    """The library's model, with its preprocessing and with the activation that Lamina documents."""

    def __init__(self, folder):
        self.folder, self.config = folder, json.loads((folder / "config.json").read_text())
        self.name = self.config.get("architectures", ["timm"])[0]
        self.sentences = (folder / "1_Pooling").exists()
        self.takes_images = self.name.startswith(("timm", "ViT", "Dinov2"))
        self.generates = self.name.endswith(("LMHeadModel", "CausalLM")) and not self.sentences
        self.missing = set()
        if self.name == "timm":
            self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        elif self.sentences:
            self.model = sentence_transformers.SentenceTransformer(str(folder), device="cpu")
        else:
            headless = self.name.endswith(("MaskedLM", "PreTraining"))
            kind = getattr(transformers, "AutoModel" if headless else self.name)
            self.model, found = kind.from_pretrained(
                folder, dtype=torch.float32, output_loading_info=True
            )
            self.missing = set(found["missing_keys"])
        self.model.eval()

    def prepared(self, examples):
        """The model's inputs, by name."""
        if self.name == "timm":
            transform = timm.data.create_transform(
                **timm.data.resolve_data_config(model=self.model)
            )
            return {"pixel_values": torch.stack([transform(image) for image in examples])}
        if self.takes_images:
            processor = transformers.AutoImageProcessor.from_pretrained(self.folder, backend="pil")
            return dict(processor(examples, return_tensors="pt"))
        if self.sentences:
            prompt = self.model.prompts.get(self.model.default_prompt_name)
            return dict(self.model.preprocess(examples, prompt=prompt))
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, padding_side="right")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return dict(tokenizer(examples, padding=True, truncation=True, return_tensors="pt"))

    def outputs(self, inputs):
        """The outputs, and the logits if they are probabilities."""
        if self.sentences:
            return self.model(dict(inputs))["sentence_embedding"], None
        if self.name == "timm":
            logits = self.model(inputs["pixel_values"])
            return (logits.softmax(-1), logits) if self.config["num_classes"] else (logits, None)
        result, mask = self.model(**inputs), inputs.get("attention_mask")
        if "logits" not in result:
            states = result.last_hidden_state
            if self.takes_images:
                return states[:, 0], None
            return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), None
        logits, problem = result.logits, self.config.get("problem_type")
        scores = "sbert_ce_default_activation_function" in self.config and logits.shape[-1] == 1
        if problem == "regression" or scores:
            return logits, None
        if problem == "multi_label_classification" or logits.shape[-1] == 1:
            return logits.sigmoid(), None
        return logits.softmax(-1) * (mask[..., None] if logits.ndim == 3 else 1), logits

    def record(self, gradients=True):
        """The arrays that `comparing.check` takes. Gradients need a model without dropout."""
        pairs = self.name.endswith("SequenceClassification") and "ert" in self.name
        inputs = self.prepared(photographs() if self.takes_images else PAIRS if pairs else TEXTS)
        with torch.no_grad():
            y, logits = self.outputs(inputs)
        found = {name: x for name, x in inputs.items() if torch.is_tensor(x)}
        found |= {"pairs": torch.tensor(pairs), "logarithms": torch.tensor(logits is not None)}
        found["y"] = y if logits is None else logits.log_softmax(-1)
        if self.generates:
            prompt = self.prepared(TEXTS[:1])
            made = self.model.generate(**prompt, max_new_tokens=12, do_sample=False)
            found["generated"] = made[0, prompt["input_ids"].shape[1] :]
        if gradients:
            self.model.double().train()  # So that the only rounding is Lamina's.
            if self.takes_images:
                inputs = {name: x.double() for name, x in inputs.items()}
            y = self.outputs(inputs)[0]
            y.backward(torch.from_numpy(epsilon_for(y.shape)).double())
            found |= {f"gradient:{name}": g.float() for name, g in self._gradients().items()}
        return {name: np.asarray(one) for name, one in found.items()}

    def _gradients(self):
        """By the names that tensors have in files, which `save_pretrained` knows."""
        parts = {"": self.model}
        if self.sentences:
            parts = {
                f"{i}_Dense/": one for i, one in enumerate(self.model) if hasattr(one, "linear")
            }
            parts[""] = self.model[0].auto_model
        found = {}
        for folder, part in parts.items():
            own = {name: p.grad for name, p in part.named_parameters() if p.grad is not None}
            if isinstance(part, transformers.PreTrainedModel):
                own = transformers.core_model_loading.revert_weight_conversion(part, own)
            found |= {folder + name: gradient for name, gradient in own.items()}
        return found
