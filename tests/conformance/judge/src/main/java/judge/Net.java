package judge;

import java.io.File;
import java.io.IOException;
import java.util.zip.ZipFile;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.MultiDataSet;

/** One face for DL4J's chains and graphs. */
record Net(Model model) {
  static Net restore(File file) throws IOException {
    try (ZipFile zip = new ZipFile(file)) {
      byte[] json = zip.getInputStream(zip.getEntry("configuration.json")).readAllBytes();
      return new Net(
          new String(json).contains("\"vertexInputs\"")
              ? ModelSerializer.restoreComputationGraph(file, true)
              : ModelSerializer.restoreMultiLayerNetwork(file, true));
    }
  }

  INDArray[] output(INDArray[] features, INDArray[] masks) {
    if (model instanceof MultiLayerNetwork chain) {
      return new INDArray[] {chain.output(features[0], false, first(masks), null)};
    }
    return ((ComputationGraph) model).output(false, features, masks, null);
  }

  /** The gradient of the loss summed over the batch, without penalties. */
  INDArray gradient(MultiDataSet data) {
    if (model instanceof MultiLayerNetwork chain) {
      chain.setInput(data.getFeatures(0));
      chain.setLabels(data.getLabels(0));
      chain.setLayerMaskArrays(
          first(data.getFeaturesMaskArrays()), first(data.getLabelsMaskArrays()));
      chain.computeGradientAndScore();
    } else {
      ComputationGraph graph = (ComputationGraph) model;
      graph.setInputs(data.getFeatures());
      graph.setLabels(data.getLabels());
      graph.setLayerMaskArrays(data.getFeaturesMaskArrays(), data.getLabelsMaskArrays());
      graph.computeGradientAndScore();
    }
    return model.getGradientsViewArray().dup();
  }

  void fit(MultiDataSet data) {
    if (model instanceof MultiLayerNetwork chain) {
      chain.fit(
          data.getFeatures(0),
          data.getLabels(0),
          first(data.getFeaturesMaskArrays()),
          first(data.getLabelsMaskArrays()));
    } else {
      ((ComputationGraph) model).fit(data);
    }
  }

  private static INDArray first(INDArray[] arrays) {
    return arrays == null ? null : arrays[0];
  }
}
