package judge;

import java.io.File;
import java.io.IOException;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.MultiDataSet;
import org.nd4j.linalg.dataset.api.preprocessor.DataNormalization;
import org.nd4j.linalg.dataset.api.preprocessor.MultiDataNormalization;
import org.nd4j.linalg.factory.Nd4j;

/** Restores model.zip and records DL4J's numbers for the batch in data.bin. */
final class Replay {
  static void record(File folder) throws IOException {
    File model = new File(folder, "model.zip");
    MultiDataSet data = new MultiDataSet();
    data.load(new File(folder, "data.bin"));
    normalize(data, ModelSerializer.restoreNormalizerFromFile(model));

    // Each record starts from a fresh network and batch: DL4J works in place on both.
    Net net = Net.restore(model);
    INDArray[] outputs = net.output(data.copy().getFeatures(), data.getFeaturesMaskArrays());
    for (int i = 0; i < outputs.length; i++) {
      Nd4j.saveBinary(outputs[i].dup('c'), new File(folder, "output" + i + ".bin"));
    }

    net = Net.restore(model);
    Nd4j.saveBinary(net.gradient(data.copy()), new File(folder, "gradient.bin"));
    Nd4j.saveBinary(Nd4j.createFromArray(net.model().score()), new File(folder, "score.bin"));

    net = Net.restore(model);
    int steps = folder.getName().startsWith("handover") ? 10 : 3;
    for (int step = 1; step <= steps; step++) {
      net.fit(data.copy());
      if (step == 3 || step == 5 || step == 10) {
        Nd4j.saveBinary(net.model().params(), new File(folder, "after" + step + ".bin"));
      }
      if (step == 5) {
        ModelSerializer.writeModel(net.model(), new File(folder, "after5.zip"), true);
      }
    }
  }

  private static void normalize(MultiDataSet data, Object normalizer) {
    if (normalizer instanceof MultiDataNormalization several) {
      several.transform(data);
    } else if (normalizer instanceof DataNormalization single) {
      single.transform(new DataSet(data.getFeatures(0), data.getLabels(0)));
    }
  }
}
