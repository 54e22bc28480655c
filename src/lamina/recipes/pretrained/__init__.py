"""Starting from a published model: `--pretrained`."""

from dataclasses import replace

from lamina.data import Examples
from lamina.data.pictures import ImageSchema
from lamina.data.texts.schema import TextSchema
from lamina.errors import ConfigError
from lamina.layers.dropout import Dropout
from lamina.layers.global_pooling import GlobalAvgPool
from lamina.layers.series import LastStep
from lamina.model import Graph, pretrained
from lamina.recipes.job import Job, Trained
from lamina.recipes.pretrained import siamese, supervised, unlabelled
from lamina.recipes.pretrained.runs import without_notes
from lamina.recipes.text import corpus_of, use_texts

_STATES = "states"


def suits(job: Job) -> bool:
    """Whether a model is named."""
    return job.settings.pretrained is not None


def train(job: Job) -> Trained:
    """Fine-tune the model in the way that the data calls for."""
    settings = job.settings
    assert settings.pretrained is not None
    # Each edit takes the name `net`, so that the weights before it are freed.
    net = pretrained(settings.pretrained, settings.size, seed=settings.seed or 0)
    if isinstance(schema := net.schema, TextSchema):
        corpus = corpus_of(settings, schema)
        if corpus.labels is None and schema.next_token:
            net = without_notes(net.with_adapters())
            return unlabelled.language_model(job, net, corpus)
        if corpus.labels is None:
            net = _trunk(net)
            return unlabelled.embeddings(job, net, corpus)
        if siamese.suits(net, corpus):
            net = siamese.comparing(net)
            assert isinstance(net.schema, TextSchema)
            schema = net.schema
        use_texts(job, corpus.examples(schema.with_fields(next_token=False)))
    else:
        job.examples = _images(job, net)
    net = _trunk(net)
    net.schema = job.examples.schema
    return supervised.train(job, net)


def _trunk(net: Graph) -> Graph:
    """The model without its head, giving one vector for each example."""
    blueprint, (name,) = net._blueprint, net.outputs
    if blueprint.shapes[name].series:
        causal = isinstance(net.schema, TextSchema) and net.schema.next_token
        pool = LastStep if causal else GlobalAvgPool
        return net.cut(_STATES).append(pool(name="pooled"))
    while name in blueprint.heads or isinstance(blueprint.by_name[name].layer, Dropout):
        (name,) = blueprint.by_name[name].sources
    return net if [name] == net.outputs else net.cut(name)


def _images(job: Job, net: Graph) -> Examples:
    """The job's images, as the model takes them."""
    examples, own = job.examples, job.examples.schema
    if type(own) is not ImageSchema or not isinstance(net.schema, ImageSchema):
        raise ConfigError(
            f"{job.settings.pretrained} is a model of images. Give it a folder of image files, "
            "with a subfolder for each class or a labels.csv."
        )
    schema = net.schema.with_fields(classes=own.classes, targets=own.targets, levels=own.levels)
    images = schema.load(examples.source, labels=False)
    assert isinstance(images, Examples)
    return replace(examples, stores=replace(examples.stores, x=images.stores.x), schema=schema)
