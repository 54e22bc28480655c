package judge;

import static judge.Case.*;

import java.util.*;
import java.util.function.*;
import org.deeplearning4j.nn.api.layers.LayerConstraint;
import org.deeplearning4j.nn.conf.*;
import org.deeplearning4j.nn.conf.constraint.*;
import org.deeplearning4j.nn.conf.distribution.*;
import org.deeplearning4j.nn.conf.dropout.*;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.conf.layers.misc.*;
import org.deeplearning4j.nn.conf.layers.variational.*;
import org.deeplearning4j.nn.conf.ocnn.OCNNOutputLayer;
import org.deeplearning4j.nn.conf.weightnoise.*;
import org.deeplearning4j.nn.weights.WeightInit;
import org.nd4j.linalg.activations.*;
import org.nd4j.linalg.activations.impl.*;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.preprocessor.*;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.*;
import org.nd4j.linalg.lossfunctions.ILossFunction;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;
import org.nd4j.linalg.lossfunctions.impl.*;
import org.nd4j.linalg.schedule.*;

/** Networks on vectors: their layers, and everything that steers training. */
final class TrainingCases {
  private static final InputType VECTOR = InputType.feedForward(3);
  private final List<Case> cases = new ArrayList<>();

  static List<Case> all() {
    TrainingCases family = new TrainingCases();
    family.activations();
    family.losses();
    family.updaters();
    family.penalties();
    family.noise();
    family.vectorLayers();
    family.normalizers();
    return family.cases;
  }

  private Case add(String name, Supplier<Layer[]> layers) {
    cases.add(new Case(name, VECTOR, layers));
    return cases.get(cases.size() - 1);
  }

  private Case plain(String name, Consumer<NeuralNetConfiguration.Builder> options) {
    return add(name, () -> layers(dense(2), out())).with(options);
  }

  private void between(String name, Supplier<Layer> layer) {
    add(name, () -> layers(dense(3), layer.get(), out()));
  }

  private static String title(Object part) {
    return part.getClass()
        .getSimpleName()
        .replaceAll("^Activation|^Loss|Schedule$|Constraint$", "");
  }

  private void activations() {
    Map<String, IActivation> all = new TreeMap<>();
    for (Activation named : Activation.values()) {
      all.put(title(named.getActivationFunction()), named.getActivationFunction());
    }
    all.put("LReLU-alpha", new ActivationLReLU(0.3));
    all.put("ELU-alpha", new ActivationELU(0.7));
    all.put("GELU-precise", new ActivationGELU(true));
    all.put("ReLU-max", new ActivationReLU(1.5, null, null));
    all.put("ReLU-slope", new ActivationReLU(null, null, 0.2));
    all.put("ReLU-threshold", new ActivationReLU(null, 0.5, null));
    all.put("ReLU-all", new ActivationReLU(1.5, 0.5, 0.2));
    all.put("ThresholdedReLU-theta", new ActivationThresholdedReLU(0.4));
    all.forEach(
        (name, f) ->
            add(
                    "activation-" + name,
                    () -> layers(new DenseLayer.Builder().nOut(4).activation(f).build(), out()))
                .features((shape, random) -> uniform(shape, random, -5, 5)));
  }

  private Case loss(String name, ILossFunction loss, Activation f, int size, Filler labels) {
    return add(
            "loss-" + title(loss) + name,
            () -> layers(new OutputLayer.Builder(loss).nOut(size).activation(f).build()))
        .labels(labels);
  }

  private void losses() {
    INDArray weights = Nd4j.createFromArray(new double[][] {{0.5, 1, 2}});
    Activation softmax = Activation.SOFTMAX;
    Activation sigmoid = Activation.SIGMOID;
    Filler signs = (shape, random) -> BITS.fill(shape, random).mul(2).sub(1);
    for (ILossFunction loss :
        List.of(
            new LossMSE(),
            new LossL2(),
            new LossL1(),
            new LossMAE(),
            new LossMAPE(),
            new LossMSLE(),
            new LossKLD(),
            new LossPoisson(),
            new LossWasserstein(),
            new LossCosineProximity(),
            new LossBinaryXENT())) {
      loss("", loss, sigmoid, 3, SHARES);
    }
    for (ILossFunction loss :
        List.of(
            new LossMSE(weights),
            new LossL2(weights),
            new LossL1(weights),
            new LossMAE(weights),
            new LossMAPE(weights),
            new LossMSLE(weights),
            new LossBinaryXENT(weights))) {
      loss("-weights", loss, sigmoid, 3, SHARES);
    }
    loss("", new LossMCXENT(), softmax, 3, ONE_HOT);
    loss("-weights", new LossMCXENT(weights), softmax, 3, ONE_HOT);
    loss("-sigmoid", new LossMCXENT(), sigmoid, 3, ONE_HOT)
        .list(list -> list.validateOutputLayerConfig(false));
    loss("", new LossNegativeLogLikelihood(), softmax, 3, ONE_HOT);
    loss("", new LossSparseMCXENT(), softmax, 3, fixed(new double[][] {{2}, {0}, {1}}));
    loss("-softmax", new LossMSE(), softmax, 3, ONE_HOT);
    loss("-softmax", new LossBinaryXENT(), softmax, 3, ONE_HOT)
        .list(list -> list.validateOutputLayerConfig(false));
    loss("", new LossHinge(), Activation.IDENTITY, 3, signs);
    loss("", new LossSquaredHinge(), Activation.IDENTITY, 3, signs);
    Filler sets = fixed(new double[][] {{1, 0, 1}, {0, 1, 0}, {0, 0, 0}});
    loss("", new LossMultiLabel(), Activation.TANH, 3, sets);
    loss("", new LossFMeasure(2), sigmoid, 1, fixed(new double[][] {{1}, {0}, {1}}));
    loss("-two", new LossFMeasure(), softmax, 2, fixed(new double[][] {{0, 1}, {1, 0}, {0, 1}}));
    ILossFunction mixture = LossMixtureDensity.builder().gaussians(2).labelWidth(2).build();
    Filler pairs = (shape, random) -> SIGNED.fill(new long[] {BATCH, 2}, random);
    loss("", mixture, Activation.IDENTITY, 8, pairs);
    loss("-row-mask", new LossMSE(), sigmoid, 3, SHARES)
        .labelMask(fixed(new double[][] {{1}, {0}, {1}}));
  }

  private void updaters() {
    for (IUpdater updater :
        List.of(
            new Sgd(0.1),
            new NoOp(),
            new Nesterovs(0.1, 0.8),
            new Adam(0.05, 0.8, 0.9, 1e-3),
            new AMSGrad(0.05),
            new AdaMax(0.05),
            new Nadam(0.05),
            new RmsProp(0.05, 0.9, 1e-3),
            new AdaGrad(0.05, 1e-3),
            new AdaDelta(0.9, 1e-3))) {
      plain("handover-" + title(updater), b -> b.updater(updater));
    }
    ScheduleType step = ScheduleType.ITERATION;
    for (ISchedule rate :
        List.of(
            new FixedSchedule(0.1),
            new MapSchedule(step, Map.of(0, 0.1, 2, 0.3, 10, 0.2)),
            new ExponentialSchedule(step, 0.1, 0.7),
            new InverseSchedule(step, 0.1, 0.5, 2),
            new StepSchedule(step, 0.1, 0.5, 2),
            new PolySchedule(step, 0.1, 2, 2),
            new SigmoidSchedule(step, 0.1, 0.5, 1),
            new CycleSchedule(step, 0.01, 0.1, 3, 1, 0.5))) {
      plain("schedule-" + title(rate), b -> b.updater(new Sgd(rate)));
    }
    ISchedule falling = new ExponentialSchedule(step, 0.5, 0.7);
    plain(
        "schedule-epoch", b -> b.updater(new Sgd(new StepSchedule(ScheduleType.EPOCH, .1, .5, 1))));
    plain("schedule-momentum", b -> b.updater(new Nesterovs(0.1, falling)));
    plain("handover-schedule", b -> b.updater(new Adam(falling)));
    plain("handover-bias-updater", b -> b.updater(new Adam(0.05)).biasUpdater(new Nesterovs(0.1)));
    add(
            "handover-blocks",
            () ->
                layers(
                    dense(2),
                    new BatchNormalization.Builder().build(),
                    dense(2),
                    new ActivationLayer(Activation.SIGMOID),
                    dense(2),
                    new DenseLayer.Builder().nOut(2).updater(new Adam(0.02)).build(),
                    out()))
        .with(b -> b.updater(new Adam(0.05, 0.9, 0.999, 1e-3)));
    add("handover-frozen", () -> layers(new FrozenLayer(dense(2)), dense(2), out()))
        .with(b -> b.updater(new Adam(0.05)));
    add(
            "handover-frozen-backprop",
            () -> layers(dense(2), new FrozenLayerWithBackprop(dense(2)), out()))
        .with(b -> b.updater(new Adam(0.05)));
    add(
            "handover-vae",
            () -> layers(dense(3), vae(new BernoulliReconstructionDistribution()), out()))
        .with(b -> b.updater(new Adam(0.05)));
    add("handover-autoencoder", () -> layers(new AutoEncoder.Builder().nOut(2).build(), out()))
        .with(b -> b.updater(new Adam(0.05)));
  }

  private void penalties() {
    plain("penalty-l1-l2", b -> b.l1(0.02).l2(0.1));
    plain("penalty-bias", b -> b.l1Bias(0.02).l2Bias(0.1));
    plain("penalty-decay", b -> b.weightDecay(0.1).weightDecayBias(0.2).updater(new Adam(0.05)));
    plain("penalty-decay-without-rate", b -> b.weightDecay(0.1, false));
    plain("option-summed", b -> b.miniBatch(false));
    for (GradientNormalization kind : GradientNormalization.values()) {
      plain(
          "gradient-" + kind,
          b -> b.gradientNormalization(kind).gradientNormalizationThreshold(.1));
    }
    for (LayerConstraint constraint :
        List.of(
            new MaxNormConstraint(0.3, 1), new MinMaxNormConstraint(0.4, 0.5, 0),
            new UnitNormConstraint(1), new NonNegativeConstraint())) {
      plain("constraint-" + title(constraint), b -> b.constrainWeights(constraint));
    }
    plain("constraint-bias", b -> b.constrainBias(new NonNegativeConstraint()));
    plain("constraint-all", b -> b.constrainAllParameters(new NonNegativeConstraint()));
    plain("constraint-rate", b -> b.constrainWeights(new MinMaxNormConstraint(0.4, 0.5, 0.5, 1)));
  }

  /** Training draws other random numbers here, so these cases show reading and writing only. */
  private void noise() {
    for (IDropout dropout :
        List.of(
            new Dropout(0.8),
            new GaussianDropout(0.2),
            new GaussianNoise(0.2),
            new AlphaDropout(0.8))) {
      plain("random-" + title(dropout), b -> b.dropOut(dropout));
    }
    plain("random-DropConnect", b -> b.weightNoise(new DropConnect(0.8)));
    plain("random-WeightNoise", b -> b.weightNoise(new WeightNoise(new NormalDistribution(0, .1))));
    between("random-DropoutLayer", () -> new DropoutLayer(0.8));
    for (WeightInit init : WeightInit.values()) {
      if (init != WeightInit.DISTRIBUTION) {
        add("init-" + init, () -> layers(new OutputLayer.Builder(LossFunction.MSE).nOut(3).build()))
            .with(b -> b.weightInit(init));
      }
    }
    for (Distribution distribution :
        List.of(
            new NormalDistribution(0.1, 2),
            new UniformDistribution(-1, 2),
            new TruncatedNormalDistribution(0, 2),
            new LogNormalDistribution(0, 2),
            new ConstantDistribution(2),
            new OrthogonalDistribution(2),
            new BinomialDistribution(2, 0.3))) {
      add("init-" + title(distribution), () -> layers(out()))
          .with(b -> b.weightInit(distribution).biasInit(0.5));
    }
  }

  private static Layer vae(ReconstructionDistribution distribution) {
    return new VariationalAutoencoder.Builder()
        .nOut(2)
        .encoderLayerSizes(2, 3)
        .decoderLayerSizes(2)
        .pzxActivationFunction(Activation.SIGMOID)
        .reconstructionDistribution(distribution)
        .build();
  }

  private void vectorLayers() {
    between("dense-no-bias", () -> new DenseLayer.Builder().nOut(2).hasBias(false).build());
    between("dense-layer-norm", () -> new DenseLayer.Builder().nOut(4).hasLayerNorm(true).build());
    between("activation-layer", () -> new ActivationLayer(Activation.SOFTPLUS));
    between("multiply", () -> new ElementWiseMultiplicationLayer.Builder().nIn(3).nOut(3).build());
    between("prelu", () -> new PReLULayer.Builder().inputShape(3).build());
    between("batch-norm", () -> new BatchNormalization.Builder().decay(0.7).eps(1e-2).build());
    between("batch-norm-variance", () -> new BatchNormalization.Builder().useLogStd(false).build());
    between(
        "batch-norm-locked",
        () -> new BatchNormalization.Builder().lockGammaBeta(true).gamma(2).beta(0.5).build());
    between(
        "batch-norm-locked-gain",
        () -> new BatchNormalization.Builder().lockGammaBeta(true).gamma(2).build());
    between("batch-norm-whole", () -> new BatchNormalization.Builder().minibatch(false).build());
    add("batch-norm-clipped", () -> layers(new BatchNormalization.Builder().build(), out()))
        .with(
            b ->
                b.gradientNormalization(GradientNormalization.ClipElementWiseAbsoluteValue)
                    .gradientNormalizationThreshold(1e-3));
    between("frozen-middle", () -> new FrozenLayer(dense(2)));
    between("frozen-batch-norm", () -> new FrozenLayer(new BatchNormalization.Builder().build()));
    add("frozen-penalty", () -> layers(dense(2), new FrozenLayerWithBackprop(dense(2)), out()))
        .with(b -> b.l2(0.1));
    add("loss-layer", () -> layers(dense(2), new LossLayer.Builder(LossFunction.MSE).build()));
    Supplier<Layer> centres =
        () ->
            new CenterLossOutputLayer.Builder(LossFunction.MCXENT)
                .nOut(2)
                .alpha(0.3)
                .lambda(0.4)
                .activation(Activation.SOFTMAX)
                .build();
    add("center-loss", () -> layers(dense(3), centres.get())).labels(ONE_HOT);
    Supplier<Layer> oneClass =
        () ->
            new OCNNOutputLayer.Builder()
                .hiddenLayerSize(2)
                .nu(0.25)
                .activation(new ActivationSigmoid())
                .build();
    add("one-class", () -> layers(dense(3), oneClass.get()))
        .labels((shape, random) -> Nd4j.zeros(BATCH, 1));
    add(
            "embedding",
            () -> layers(new EmbeddingLayer.Builder().nIn(5).nOut(3).hasBias(true).build(), out()))
        .shape(1)
        .list(list -> list.overrideNinUponBuild(false))
        .features(indices(5));
    between("vae-gaussian", () -> vae(new GaussianReconstructionDistribution(Activation.TANH)));
    between("vae-exponential", () -> vae(new ExponentialReconstructionDistribution()));
    between("vae-loss", () -> vae(new LossFunctionWrapper(Activation.TANH, new LossMSE())));
    between(
        "vae-composite",
        () ->
            vae(
                new CompositeReconstructionDistribution.Builder()
                    .addDistribution(2, new GaussianReconstructionDistribution())
                    .addDistribution(1, new BernoulliReconstructionDistribution())
                    .build()));
  }

  private void normalizer(String name, DataNormalization normalizer, boolean labels) {
    plain("normalizer-" + name, b -> {})
        .normalizer(
            data -> {
              normalizer.fitLabel(labels);
              normalizer.fit(new DataSet(data.getFeatures(0), data.getLabels(0)));
              return normalizer;
            });
  }

  private void normalizers() {
    normalizer("standardize", new NormalizerStandardize(), false);
    normalizer("standardize-labels", new NormalizerStandardize(), true);
    normalizer("min-max", new NormalizerMinMaxScaler(-1, 2), false);
    normalizer("min-max-labels", new NormalizerMinMaxScaler(), true);
    normalizer("image", new ImagePreProcessingScaler(-1, 1, 2), false);
  }
}
