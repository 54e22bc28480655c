package judge;

import java.io.File;
import java.io.IOException;
import java.util.Map;
import java.util.Random;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.ComputationGraphConfiguration.GraphBuilder;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration.ListBuilder;
import org.deeplearning4j.nn.conf.WorkspaceMode;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.RnnOutputLayer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.MultiDataSet;
import org.nd4j.linalg.dataset.api.preprocessor.Normalizer;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/** A tiny float64 model, and a batch for it. */
final class Case {
  static final int BATCH = 3;

  /** Makes an array of a given shape. */
  interface Filler {
    INDArray fill(long[] shape, Random random);
  }

  static final Filler SIGNED = (shape, random) -> uniform(shape, random, -1, 1);
  static final Filler SHARES = (shape, random) -> uniform(shape, random, 0.1, 0.9);
  static final Filler BITS = indices(2);
  static final Filler ONE_HOT = oneHot(1);

  final String name;
  private final Function<NeuralNetConfiguration.Builder, Model> build;
  private Consumer<NeuralNetConfiguration.Builder> options = builder -> {};
  private Consumer<ListBuilder> listOptions = builder -> {};
  private long[][] shapes;
  private Filler features = SIGNED;
  private Filler labels = SIGNED;
  private double[][] mask;
  private Filler labelMask;
  private Function<MultiDataSet, Normalizer<?>> normalizer;

  /** A chain. DL4J infers sizes and preprocessors from the input type, unless it is null. */
  Case(String name, InputType input, Supplier<Layer[]> layers) {
    this.name = name;
    this.shapes = input == null ? null : new long[][] {input.getShape(false)};
    this.build =
        builder -> {
          ListBuilder list = builder.list(layers.get());
          if (input != null) {
            list.setInputType(input);
          }
          listOptions.accept(list);
          return new MultiLayerNetwork(list.build());
        };
  }

  /** A graph whose inputs are called a, b and c. */
  Case(String name, Consumer<GraphBuilder> vertices, InputType... inputs) {
    this.name = name;
    this.shapes = new long[inputs.length][];
    this.build =
        builder -> {
          GraphBuilder graph = builder.graphBuilder().setOutputs("out");
          for (int i = 0; i < inputs.length; i++) {
            graph.addInputs("abc".substring(i, i + 1));
            shapes[i] = shapes[i] == null ? inputs[i].getShape(false) : shapes[i];
          }
          vertices.accept(graph.setInputTypes(inputs));
          return new ComputationGraph(graph.build());
        };
  }

  Case with(Consumer<NeuralNetConfiguration.Builder> options) {
    this.options = options;
    return this;
  }

  Case list(Consumer<ListBuilder> listOptions) {
    this.listOptions = listOptions;
    return this;
  }

  /** The shape of one example, where the input type does not tell it. */
  Case shape(long... shape) {
    this.shapes = new long[][] {shape};
    return this;
  }

  Case features(Filler features) {
    this.features = features;
    return this;
  }

  Case labels(Filler labels) {
    this.labels = labels;
    return this;
  }

  /** Masks every input that is a series. The masked steps keep their data, which some layers read. */
  Case mask(double[][] mask) {
    this.mask = mask;
    return this;
  }

  Case labelMask(Filler labelMask) {
    this.labelMask = labelMask;
    return this;
  }

  Case normalizer(Function<MultiDataSet, Normalizer<?>> normalizer) {
    this.normalizer = normalizer;
    return this;
  }

  void write(File folder) throws IOException {
    Random random = new Random(name.hashCode());
    NeuralNetConfiguration.Builder builder =
        new NeuralNetConfiguration.Builder()
            .seed(1)
            .dataType(DataType.DOUBLE)
            .activation(Activation.TANH)
            .updater(new Sgd(0.05))
            .trainingWorkspaceMode(WorkspaceMode.NONE)
            .inferenceWorkspaceMode(WorkspaceMode.NONE);
    options.accept(builder);
    Model model = build.apply(builder);
    model.init();
    // Biases of 0 and gains of 1 would hide a wrong layout.
    model.setParams(uniform(model.params().shape(), random, -0.6, 0.6));
    for (Map.Entry<String, INDArray> param : model.paramTable().entrySet()) {
      if (param.getKey().endsWith("_var")) {
        param.getValue().addi(1);
      }
    }
    File file = new File(folder, "model.zip");
    ModelSerializer.writeModel(model, file, true);
    MultiDataSet data = batch(new Net(model), random);
    if (normalizer != null) {
      ModelSerializer.addNormalizerToModel(file, normalizer.apply(data));
    }
    data.save(new File(folder, "data.bin"));
  }

  private MultiDataSet batch(Net net, Random random) {
    INDArray[] x = new INDArray[shapes.length];
    INDArray[] masks = mask == null ? null : new INDArray[x.length];
    for (int i = 0; i < x.length; i++) {
      long[] shape = new long[shapes[i].length + 1];
      shape[0] = BATCH;
      System.arraycopy(shapes[i], 0, shape, 1, shapes[i].length);
      x[i] = features.fill(shape, random);
      if (mask != null && (shape.length == 3 || x.length == 1)) {
        masks[i] = Nd4j.createFromArray(mask);
      }
    }
    INDArray[] outputs = net.output(new MultiDataSet(x, x).copy().getFeatures(), masks);
    INDArray[] y = new INDArray[outputs.length];
    INDArray[] labelMasks = labelMask == null ? null : new INDArray[y.length];
    for (int i = 0; i < y.length; i++) {
      y[i] = labels.fill(outputs[i].shape(), random);
      if (labelMask != null) {
        labelMasks[i] = labelMask.fill(outputs[i].shape(), random);
      }
    }
    return new MultiDataSet(x, y, masks, labelMasks);
  }

  /** Values have 16 binary places, so that the records compress. */
  static INDArray uniform(long[] shape, Random random, double low, double high) {
    INDArray array = Nd4j.create(DataType.DOUBLE, shape);
    for (long i = 0; i < array.length(); i++) {
      array.data().put(i, Math.rint(random.nextDouble(low, high) * 65536) / 65536);
    }
    return array;
  }

  static Filler indices(int count) {
    return (shape, random) ->
        uniform(shape, random, 0, count - 0.01).castTo(DataType.INT).castTo(DataType.DOUBLE);
  }

  static Filler oneHot(int axis) {
    return (shape, random) -> {
      INDArray draws = SIGNED.fill(shape, random);
      return draws.sub(draws.max(true, axis)).eq(0).castTo(DataType.DOUBLE);
    };
  }

  static Filler fixed(double[][] rows) {
    return (shape, random) -> Nd4j.createFromArray(rows);
  }

  static Layer[] layers(Layer... layers) {
    return layers;
  }

  static DenseLayer dense(int size) {
    return new DenseLayer.Builder().nOut(size).build();
  }

  static OutputLayer out() {
    return new OutputLayer.Builder(LossFunction.MSE)
        .nOut(2)
        .activation(Activation.IDENTITY)
        .build();
  }

  static RnnOutputLayer rnnOut() {
    return new RnnOutputLayer.Builder(LossFunction.MSE)
        .nOut(2)
        .activation(Activation.IDENTITY)
        .build();
  }
}
