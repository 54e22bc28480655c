package judge;

import static judge.Case.*;
import static judge.SeriesCases.*;

import java.util.*;
import java.util.function.*;
import org.deeplearning4j.nn.conf.*;
import org.deeplearning4j.nn.conf.ComputationGraphConfiguration.GraphBuilder;
import org.deeplearning4j.nn.conf.graph.*;
import org.deeplearning4j.nn.conf.graph.rnn.*;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.conf.preprocessor.*;
import org.deeplearning4j.nn.modelimport.keras.preprocessors.TensorFlowCnnToFeedForwardPreProcessor;
import org.deeplearning4j.preprocessors.*;
import org.nd4j.linalg.dataset.api.preprocessor.*;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/** Vertices, preprocessors, and the order of a graph's parameters. */
final class GraphCases {
  private static final InputType VECTOR = InputType.feedForward(2);
  private static final InputType IMAGE = InputType.convolutional(2, 3, 2);
  private final List<Case> cases = new ArrayList<>();

  static List<Case> all() {
    GraphCases family = new GraphCases();
    family.vertices();
    family.series();
    family.preprocessors();
    family.topologies();
    return family.cases;
  }

  private Case add(String name, Consumer<GraphBuilder> vertices, InputType... inputs) {
    cases.add(new Case(name, vertices, inputs));
    return cases.get(cases.size() - 1);
  }

  private static Layer first(InputType input) {
    return switch (input.getType()) {
      case RNN -> rnn();
      case CNN -> new ConvolutionLayer.Builder(1, 1).nOut(2).build();
      default -> dense(4);
    };
  }

  /** Each input passes a layer, whose gradient shows the error that the vertex passes back. */
  private Case vertex(String name, GraphVertex vertex, Layer last, InputType... inputs) {
    return add(
        "vertex-" + name,
        graph -> {
          String[] sources = new String[inputs.length];
          for (int i = 0; i < inputs.length; i++) {
            sources[i] = "first" + i;
            graph.addLayer(sources[i], first(inputs[i]), "abc".substring(i, i + 1));
          }
          graph.addVertex("vertex", vertex, sources).addLayer("out", last, "vertex");
        },
        inputs);
  }

  private void vertices() {
    InputType last = InputType.convolutional(2, 3, 2, CNN2DFormat.NHWC);
    vertex("merge", new MergeVertex(), out(), VECTOR, VECTOR);
    vertex("merge-NCHW", new MergeVertex(), out(), IMAGE, IMAGE);
    vertex("merge-NHWC", new MergeVertex(), out(), last, last);
    for (ElementWiseVertex.Op op : ElementWiseVertex.Op.values()) {
      InputType[] inputs = new InputType[op == ElementWiseVertex.Op.Subtract ? 2 : 3];
      Arrays.fill(inputs, VECTOR);
      vertex(op.name(), new ElementWiseVertex(op), out(), inputs);
    }
    vertex("subset", new SubsetVertex(1, 2), out(), VECTOR);
    vertex("scale", new ScaleVertex(1.5), out(), VECTOR);
    vertex("shift", new ShiftVertex(0.5), out(), VECTOR);
    vertex("distance", new L2Vertex(), out(), VECTOR, VECTOR);
    vertex("normalize", new L2NormalizeVertex(), out(), VECTOR);
    vertex("normalize-image", new L2NormalizeVertex(), out(), IMAGE);
    vertex("reshape", new ReshapeVertex(-1, 12), out(), IMAGE);
    add(
        "vertex-reshape-free",
        g ->
            g.addLayer("conv", new ConvolutionLayer.Builder(2, 2).nOut(2).build(), "a")
                .addVertex("rows", new ReshapeVertex(-1, 4), "conv")
                .addLayer("out", out(), "rows"),
        IMAGE);
    vertex("reshape-series", new ReshapeVertex(-1, 4, 3), rnnOut(), IMAGE);
    vertex(
        "pool-helper",
        new PoolHelperVertex(),
        new CnnLossLayer.Builder(LossFunction.MSE).build(),
        InputType.convolutional(3, 3, 2));
    add(
        "vertex-stack",
        g ->
            g.addVertex("stack", new StackVertex(), "a", "b")
                .addLayer("shared", dense(3), "stack")
                .addVertex("left", new UnstackVertex(0, 2), "shared")
                .addVertex("right", new UnstackVertex(1, 2), "shared")
                .addLayer("out", out(), "right", "left"),
        VECTOR,
        VECTOR);
  }

  private static AttentionVertex attention(boolean project) {
    return new AttentionVertex.Builder()
        .nInQueries(2)
        .nInKeys(2)
        .nInValues(2)
        .nOut(project ? 3 : 2)
        .nHeads(project ? 2 : 1)
        .headSize(2)
        .projectInput(project)
        .build();
  }

  private void series() {
    vertex("merge-series", new MergeVertex(), rnnOut(), SERIES, SERIES)
        .mask(PADDED)
        .labelMask(fixed(PADDED));
    vertex("subset-series", new SubsetVertex(1, 1), rnnOut(), SERIES);
    vertex("last-step", new LastTimeStepVertex("a"), out(), SERIES);
    vertex("last-step-masked", new LastTimeStepVertex("a"), out(), SERIES).mask(GAPS);
    vertex("reverse", new ReverseTimeSeriesVertex(), rnnOut(), SERIES);
    vertex("reverse-masked", new ReverseTimeSeriesVertex("a"), rnnOut(), SERIES)
        .mask(GAPS)
        .labelMask(fixed(GAPS));
    vertex("attention", attention(true), rnnOut(), InputType.recurrent(2, 3), SERIES, SERIES);
    vertex("attention-unprojected", attention(false), rnnOut(), SERIES, SERIES, SERIES);
    vertex("attention-masked", attention(true), rnnOut(), SERIES, SERIES, SERIES)
        .mask(PADDED)
        .labelMask(fixed(PADDED));
    add(
        "vertex-frozen",
        g ->
            g.addVertex("v", new FrozenVertex(attention(true)), "a", "a", "a")
                .addLayer("out", rnnOut(), "v"),
        SERIES);
    add(
        "vertex-duplicate",
        g ->
            g.addLayer("encoder", rnn(), "a")
                .addVertex("thought", new LastTimeStepVertex("a"), "encoder")
                .addVertex("repeated", new DuplicateToTimeSeriesVertex("b"), "thought")
                .addLayer("decoder", rnn(), "b", "repeated")
                .addLayer("out", rnnOut(), "decoder"),
        InputType.recurrent(2, 3),
        SERIES);
  }

  private void preprocessor(String name, InputPreProcessor step, Layer last, InputType input) {
    vertex(name, new PreprocessorVertex(step), last, input);
  }

  private void preprocessors() {
    preprocessor("flatten", new CnnToFeedForwardPreProcessor(2, 3, 2), out(), IMAGE);
    preprocessor(
        "unflatten",
        new FeedForwardToCnnPreProcessor(1, 2, 2),
        new CnnLossLayer.Builder(LossFunction.MSE).build(),
        VECTOR);
    preprocessor(
        "unflatten-volume",
        new FeedForwardToCnn3DPreProcessor(1, 2, 1, 2, true),
        new Cnn3DLossLayer.Builder(Convolution3D.DataFormat.NCDHW)
            .lossFunction(LossFunction.MSE)
            .build(),
        VECTOR);
    preprocessor(
        "composed",
        new ComposableInputPreProcessor(
            new CnnToFeedForwardPreProcessor(2, 3, 2), new FeedForwardToCnnPreProcessor(2, 2, 3)),
        new CnnLossLayer.Builder(LossFunction.MSE).build(),
        IMAGE);
    preprocessor(
        "keras-flatten", new TensorFlowCnnToFeedForwardPreProcessor(2, 3, 2), out(), IMAGE);
    preprocessor("keras-flatten-series", new KerasFlattenRnnPreprocessor(2, 5), out(), SERIES);
    preprocessor(
        "keras-reshape",
        new ReshapePreprocessor(new long[] {2, 2, 3}, new long[] {12}, false, CNN2DFormat.NCHW),
        out(),
        IMAGE);
    preprocessor("keras-permute", new PermutePreprocessor(2, 1), rnnOut(), SERIES);
  }

  private void topologies() {
    // So many consumers that their numbers wrap around in Java's hash set.
    add(
        "order-fan",
        g -> {
          String previous = "a";
          for (int i = 0; i < 13; i++) {
            g.addVertex("scale" + i, new ScaleVertex(1), previous);
            previous = "scale" + i;
          }
          for (int i = 0; i < 4; i++) {
            g.addLayer("branch" + i, dense(1), previous);
          }
          g.addLayer("out", out(), "branch0", "branch1", "branch2", "branch3");
        },
        VECTOR);
    Consumer<GraphBuilder> twoHeads =
        g ->
            g.addLayer("other", out(), "trunk")
                .addLayer("trunk", dense(2), "a", "b")
                .addLayer("out", out(), "trunk")
                .setOutputs("out", "other");
    add("handover-graph", twoHeads, VECTOR, VECTOR).with(b -> b.updater(new Adam(0.05)).l2(0.01));
    Map<String, AbstractMultiDataSetNormalizer<?>> scalers =
        Map.of(
            "standardize",
            new MultiNormalizerStandardize(),
            "min-max",
            new MultiNormalizerMinMaxScaler(-1, 1));
    scalers.forEach(
        (name, scaler) ->
            add("normalizer-multi-" + name, twoHeads, VECTOR, VECTOR)
                .normalizer(
                    data -> {
                      scaler.fitLabel(name.equals("standardize"));
                      scaler.fit(data);
                      return scaler;
                    }));
    add("normalizer-hybrid", twoHeads, VECTOR, VECTOR)
        .normalizer(
            data -> {
              MultiNormalizerHybrid hybrid =
                  new MultiNormalizerHybrid()
                      .standardizeAllInputs()
                      .minMaxScaleInput(1, -1, 2)
                      .standardizeOutput(1);
              hybrid.fit(data);
              return hybrid;
            });
  }
}
