package judge;

import static judge.Case.*;

import java.util.*;
import java.util.function.*;
import org.apache.commons.lang3.ArrayUtils;
import org.deeplearning4j.nn.conf.*;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.conf.layers.convolutional.Cropping1D;
import org.deeplearning4j.nn.conf.layers.misc.RepeatVector;
import org.deeplearning4j.nn.conf.layers.recurrent.*;
import org.deeplearning4j.nn.conf.layers.util.*;
import org.deeplearning4j.nn.conf.preprocessor.*;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.preprocessor.NormalizerStandardize;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.*;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/** Layers on series, in both axis orders, with and without masks. */
final class SeriesCases {
  static final InputType SERIES = InputType.recurrent(2, 5);
  static final double[][] PADDED = {{1, 1, 1, 1, 1}, {1, 1, 1, 0, 0}, {1, 1, 0, 0, 0}};
  static final double[][] GAPS = {{1, 1, 1, 1, 1}, {0, 1, 0, 1, 0}, {0, 0, 1, 1, 1}};
  private final List<Case> cases = new ArrayList<>();

  static List<Case> all() {
    SeriesCases family = new SeriesCases();
    for (RNNFormat format : RNNFormat.values()) {
      family.formats(format);
    }
    family.windows();
    family.masks();
    family.others();
    return family.cases;
  }

  private Case add(String name, InputType input, Supplier<Layer[]> layers) {
    cases.add(new Case(name, input, layers));
    return cases.get(cases.size() - 1);
  }

  static SimpleRnn rnn() {
    return new SimpleRnn.Builder().nOut(2).build();
  }

  static LSTM lstm() {
    return new LSTM.Builder().nOut(2).build();
  }

  private Case stepwise(String name, Supplier<Layer> layer) {
    return add(name, SERIES, () -> layers(rnn(), layer.get(), rnnOut()));
  }

  private Case whole(String name, Supplier<Layer> layer) {
    return add(name, SERIES, () -> layers(rnn(), layer.get(), out()));
  }

  private static Map<String, Supplier<Layer>> recurrent() {
    return Map.of(
        "rnn", SeriesCases::rnn,
        "lstm", SeriesCases::lstm,
        "graves", () -> new GravesLSTM.Builder().nOut(2).build(),
        "graves-both-ways", () -> new GravesBidirectionalLSTM.Builder().nOut(2).build(),
        "bidirectional", () -> new Bidirectional(rnn()));
  }

  private void formats(RNNFormat format) {
    InputType series = InputType.recurrent(2, 5, format);
    long[] shape = format == RNNFormat.NCW ? new long[] {2, 5} : new long[] {5, 2};
    int time = format == RNNFormat.NCW ? 2 : 1;
    Map<String, Supplier<Layer>> all = new TreeMap<>(recurrent());
    all.put(
        "conv1d",
        () -> new Convolution1DLayer.Builder().kernelSize(4).nOut(3).rnnDataFormat(format).build());
    all.put("time-distributed", () -> new TimeDistributed(dense(3), format));
    all.put("dense-steps", () -> dense(3));
    all.forEach(
        (name, layer) ->
            add(name + "-" + format, series, () -> layers(layer.get(), rnnOut())).shape(shape));
    add("last-step-" + format, series, () -> layers(new LastTimeStep(rnn()), out())).shape(shape);
    add(
            "global1d-" + format,
            series,
            () ->
                layers(
                    rnn(),
                    new GlobalPoolingLayer.Builder(PoolingType.AVG).poolingDimensions(time).build(),
                    out()))
        .shape(shape);
    add(
            "step-softmax-" + format,
            series,
            () ->
                layers(
                    new RnnOutputLayer.Builder(LossFunction.MCXENT)
                        .nOut(3)
                        .activation(Activation.SOFTMAX)
                        .build()))
        .shape(shape)
        .labels(oneHot(format == RNNFormat.NCW ? 1 : 2));
    add(
        "repeat-" + format,
        InputType.feedForward(2),
        () ->
            layers(
                dense(2),
                new RepeatVector.Builder().repetitionFactor(3).dataFormat(format).build(),
                rnn(),
                rnnOut()));
    add(
            "embedding-series-" + format,
            null,
            () ->
                layers(
                    new EmbeddingSequenceLayer.Builder()
                        .nIn(6)
                        .nOut(2)
                        .inputLength(5)
                        .hasBias(format == RNNFormat.NCW)
                        .outputDataFormat(format)
                        .build(),
                    new RnnOutputLayer.Builder(LossFunction.MSE)
                        .nIn(2)
                        .nOut(2)
                        .dataFormat(format)
                        .build()))
        .shape(5)
        .features(indices(6));
  }

  /** The builder would pad the unused second axis too, and the layer would then fail. */
  private static Layer pool(PoolingType kind, int padding) {
    Subsampling1DLayer pool = new Subsampling1DLayer.Builder(kind, 2).stride(2).pnorm(2).build();
    pool.setPadding(new int[] {padding, 0});
    return pool;
  }

  private void windows() {
    for (ConvolutionMode mode :
        List.of(ConvolutionMode.Truncate, ConvolutionMode.Same, ConvolutionMode.Causal)) {
      int pad = mode == ConvolutionMode.Truncate ? 1 : 0;
      Consumer<NeuralNetConfiguration.Builder> option = b -> b.convolutionMode(mode);
      stepwise("conv1d-" + mode, () -> new Convolution1DLayer.Builder(2, 2, pad).nOut(3).build())
          .with(option);
      stepwise(
              "conv1d-dilated-" + mode,
              () -> new Convolution1DLayer.Builder(2).dilation(3, 1).nOut(3).build())
          .with(option);
      if (mode != ConvolutionMode.Causal) {
        stepwise(
            "local1d-" + mode,
            () ->
                new LocallyConnected1D.Builder()
                    .kernelSize(2)
                    .stride(2)
                    .padding(pad)
                    .convolutionMode(mode)
                    .nOut(3)
                    .build());
        for (PoolingType kind : List.of(PoolingType.MAX, PoolingType.AVG, PoolingType.PNORM)) {
          stepwise("pool1d-" + kind + "-" + mode, () -> pool(kind, pad)).with(option);
        }
      }
    }
    add(
            "step-loss",
            SERIES,
            () ->
                layers(
                    rnn(),
                    new RnnLossLayer.Builder(LossFunction.MCXENT)
                        .activation(Activation.SOFTMAX)
                        .build()))
        .labels(ONE_HOT);
    stepwise("upsample1d", () -> new Upsampling1D.Builder(2).build());
    stepwise("pad1d", () -> new ZeroPadding1DLayer(1, 2));
    stepwise("crop1d", () -> new Cropping1D(1, 2));
    stepwise("batch-norm1d", () -> new BatchNormalization.Builder().build())
        .list(l -> l.inputPreProcessor(1, new RnnToFeedForwardPreProcessor()));
    stepwise("activation-steps", () -> new ActivationLayer(Activation.SOFTPLUS));
    stepwise("softmax-over-time", () -> new ActivationLayer(Activation.SOFTMAX));
    add(
            "batch-norm1d-NWC",
            null,
            () ->
                layers(
                    new BatchNormalization.Builder()
                        .nIn(2)
                        .nOut(2)
                        .dataFormat(CNN2DFormat.NHWC)
                        .build(),
                    new RnnOutputLayer.Builder(LossFunction.MSE)
                        .nIn(2)
                        .nOut(2)
                        .dataFormat(RNNFormat.NWC)
                        .build()))
        .shape(5, 2);
    stepwise("prelu1d", () -> new PReLULayer.Builder().inputShape(2, 5).sharedAxes(2).build());
  }

  private void masks() {
    Map<String, Supplier<Layer>> all = new TreeMap<>(recurrent());
    all.put("dense", () -> dense(3));
    all.put("layer", MaskLayer::new);
    all.put(
        "conv1d",
        () ->
            new Convolution1DLayer.Builder(2)
                .convolutionMode(ConvolutionMode.Same)
                .nOut(3)
                .build());
    all.put(
        "attention",
        () ->
            new SelfAttentionLayer.Builder()
                .nOut(3)
                .nHeads(2)
                .headSize(2)
                .projectInput(true)
                .build());
    all.put(
        "attention-recurrent",
        () ->
            new RecurrentAttentionLayer.Builder()
                .nOut(3)
                .nHeads(2)
                .headSize(2)
                .projectInput(true)
                .build());
    all.forEach(
        (name, layer) -> stepwise("mask-" + name, layer).mask(PADDED).labelMask(fixed(PADDED)));
    all.put("global", () -> new GlobalPoolingLayer(PoolingType.AVG));
    all.put("both-ways-lstm", () -> new Bidirectional(lstm()));
    all.put("pool1d", () -> pool(PoolingType.MAX, 0));
    all.put("activation", () -> new ActivationLayer(Activation.SIGMOID));
    all.forEach(
        (name, layer) -> {
          // What a layer leaves in masked steps shows in the LSTM after it, which reads them.
          Supplier<Layer[]> rest =
              () ->
                  name.equals("global")
                      ? layers(layer.get(), out())
                      : layers(layer.get(), lstm(), new GlobalPoolingLayer(PoolingType.SUM), out());
          add("mask-first-" + name, SERIES, rest).mask(GAPS);
          add("mask-second-" + name, SERIES, () -> ArrayUtils.insert(0, rest.get(), lstm()))
              .mask(GAPS);
        });
    recurrent()
        .forEach(
            (name, layer) ->
                stepwise("mask-gaps-" + name, layer).mask(GAPS).labelMask(fixed(GAPS)));
    stepwise("mask-features-only", SeriesCases::rnn).mask(PADDED);
    stepwise("mask-labels-only", SeriesCases::rnn).labelMask(fixed(GAPS));
    stepwise("mask-bidirectional-lstm", () -> new Bidirectional(lstm()))
        .mask(PADDED)
        .labelMask(fixed(PADDED));
    whole("mask-last-step-lstm", () -> new LastTimeStep(lstm())).mask(GAPS);
    add(
            "mask-stacked-lstm",
            SERIES,
            () ->
                layers(
                    new Bidirectional(lstm()),
                    new ActivationLayer(Activation.SIGMOID),
                    new Bidirectional(lstm()),
                    new GlobalPoolingLayer(),
                    out()))
        .mask(PADDED);
    whole("mask-last-step", () -> new LastTimeStep(rnn())).mask(GAPS);
    for (PoolingType kind : PoolingType.values()) {
      whole("mask-global-" + kind, () -> new GlobalPoolingLayer.Builder(kind).pnorm(3).build())
          .mask(GAPS);
    }
    Supplier<Layer> average = () -> new GlobalPoolingLayer(PoolingType.AVG);
    add(
            "mask-conv1d-strided",
            SERIES,
            () ->
                layers(new Convolution1DLayer.Builder(2, 2).nOut(3).build(), average.get(), out()))
        .mask(PADDED);
    add(
            "mask-pool1d",
            SERIES,
            () -> layers(rnn(), new Subsampling1DLayer.Builder(2, 2).build(), average.get(), out()))
        .mask(PADDED);
    add("mask-zero", SERIES, () -> layers(new MaskZeroLayer(rnn(), 0), rnnOut()))
        .features(
            (shape, random) ->
                SIGNED.fill(shape, random).mul(Nd4j.createFromArray(GAPS).reshape(BATCH, 1, 5)));
  }

  private void others() {
    for (Bidirectional.Mode mode : Bidirectional.Mode.values()) {
      stepwise("bidirectional-" + mode, () -> new Bidirectional(mode, rnn()));
    }
    whole("last-step-bidirectional", () -> new LastTimeStep(new Bidirectional(rnn())));
    stepwise(
        "lstm-activations",
        () ->
            new LSTM.Builder()
                .nOut(2)
                .activation(Activation.SOFTSIGN)
                .gateActivationFunction(Activation.HARDSIGMOID)
                .build());
    stepwise("handover-lstm", SeriesCases::lstm).with(b -> b.updater(new Adam(0.05)).l2(0.01));
    stepwise("truncated", SeriesCases::lstm)
        .list(l -> l.backpropType(BackpropType.TruncatedBPTT).tBPTTLength(2));
    for (boolean project : new boolean[] {true, false}) {
      String kind = project ? "" : "-unprojected";
      int heads = project ? 2 : 1;
      int size = project ? 3 : 2;
      stepwise(
          "attention" + kind,
          () ->
              new SelfAttentionLayer.Builder()
                  .nIn(2)
                  .nOut(size)
                  .nHeads(heads)
                  .headSize(2)
                  .projectInput(project)
                  .build());
      stepwise(
          "attention-recurrent" + kind,
          () ->
              new RecurrentAttentionLayer.Builder()
                  .nIn(2)
                  .nOut(size)
                  .nHeads(heads)
                  .headSize(2)
                  .projectInput(project)
                  .build());
    }
    add(
            "image-steps",
            null,
            () ->
                layers(
                    new ConvolutionLayer.Builder(2, 2).nIn(2).nOut(2).build(),
                    new SimpleRnn.Builder().nIn(4).nOut(2).build(),
                    new RnnOutputLayer.Builder(LossFunction.MSE).nIn(2).nOut(2).build()))
        .list(
            l ->
                l.inputPreProcessor(0, new RnnToCnnPreProcessor(2, 3, 2))
                    .inputPreProcessor(1, new CnnToRnnPreProcessor(1, 2, 2)))
        .shape(12, 4);
    stepwise("normalizer-series", SeriesCases::rnn)
        .normalizer(
            data -> {
              NormalizerStandardize normalizer = new NormalizerStandardize();
              normalizer.fit(new DataSet(data.getFeatures(0), data.getLabels(0)));
              return normalizer;
            });
  }
}
