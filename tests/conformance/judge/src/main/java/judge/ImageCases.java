package judge;

import static judge.Case.*;

import java.util.*;
import java.util.function.*;
import org.deeplearning4j.nn.conf.*;
import org.deeplearning4j.nn.conf.constraint.MaxNormConstraint;
import org.deeplearning4j.nn.conf.dropout.SpatialDropout;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.conf.layers.convolutional.*;
import org.deeplearning4j.nn.conf.layers.objdetect.Yolo2OutputLayer;
import org.deeplearning4j.nn.conf.preprocessor.Cnn3DToFeedForwardPreProcessor;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/** Layers on images and volumes, in both axis orders. */
final class ImageCases {
  private final List<Case> cases = new ArrayList<>();

  static List<Case> all() {
    ImageCases family = new ImageCases();
    for (CNN2DFormat format : CNN2DFormat.values()) {
      family.convolutions(format);
      family.shapes(format);
    }
    for (Convolution3D.DataFormat format : Convolution3D.DataFormat.values()) {
      family.volumes(format);
    }
    family.others();
    return family.cases;
  }

  private Case add(String name, InputType input, Supplier<Layer[]> layers) {
    cases.add(new Case(name, input, layers));
    return cases.get(cases.size() - 1);
  }

  private static InputType image(CNN2DFormat format) {
    return InputType.convolutional(4, 6, 2, format);
  }

  private static Layer pointwise(int size) {
    return new ConvolutionLayer.Builder(1, 1).nOut(size).build();
  }

  private static Layer pixelLoss() {
    return new CnnLossLayer.Builder(LossFunction.MSE).activation(Activation.IDENTITY).build();
  }

  /** The layer follows a convolution, whose gradient shows the error that the layer passes back. */
  private Case after(String name, CNN2DFormat format, Supplier<Layer> layer) {
    return add(
        name + "-" + format, image(format), () -> layers(pointwise(2), layer.get(), pixelLoss()));
  }

  private void convolutions(CNN2DFormat format) {
    for (ConvolutionMode mode : List.of(ConvolutionMode.Truncate, ConvolutionMode.Same)) {
      int pad = mode == ConvolutionMode.Same ? 0 : 1;
      Map<String, Supplier<Layer>> all = new TreeMap<>();
      all.put(
          "conv2d",
          () -> new ConvolutionLayer.Builder(2, 3).stride(1, 2).padding(pad, 0).nOut(3).build());
      all.put(
          "conv2d-dilated",
          () -> new ConvolutionLayer.Builder(2, 2).dilation(2, 3).hasBias(false).nOut(1).build());
      all.put(
          "deconv2d",
          () -> new Deconvolution2D.Builder(2, 3).stride(1, 2).padding(pad, 0).nOut(3).build());
      all.put(
          "deconv2d-dilated",
          () -> new Deconvolution2D.Builder(2, 2).dilation(2, 1).nOut(1).build());
      all.put(
          "depthwise",
          () ->
              new DepthwiseConvolution2D.Builder(2, 3)
                  .stride(1, 2)
                  .padding(pad, 0)
                  .depthMultiplier(2)
                  .build());
      all.put(
          "separable",
          () ->
              new SeparableConvolution2D.Builder(2, 3)
                  .stride(1, 2)
                  .padding(pad, 0)
                  .depthMultiplier(2)
                  .nOut(3)
                  .build());
      all.put(
          "local2d",
          () ->
              new LocallyConnected2D.Builder()
                  .kernelSize(2, 3)
                  .stride(2, 2)
                  .convolutionMode(mode)
                  .nOut(2)
                  .build());
      for (PoolingType kind : List.of(PoolingType.MAX, PoolingType.AVG, PoolingType.PNORM)) {
        all.put(
            "pool2d-" + kind,
            () ->
                new SubsamplingLayer.Builder(kind)
                    .kernelSize(2, 3)
                    .stride(1, 2)
                    .padding(pad, 0)
                    .pnorm(3)
                    .build());
      }
      all.forEach(
          (name, layer) ->
              after(name + "-" + mode, format, layer).with(b -> b.convolutionMode(mode)));
    }
    after(
        "pool2d-counting-padding",
        format,
        () -> {
          SubsamplingLayer.Builder pool =
              new SubsamplingLayer.Builder(PoolingType.AVG).kernelSize(3, 3).padding(1, 1);
          pool.avgPoolIncludePadInDivisor(true);
          return pool.build();
        });
    after(
        "pool2d-dilated",
        format,
        () -> new SubsamplingLayer.Builder().kernelSize(2, 2).dilation(2, 2).build());
    after(
        "conv2d-Strict",
        format,
        () ->
            new ConvolutionLayer.Builder(2, 2)
                .stride(2, 2)
                .nOut(1)
                .convolutionMode(ConvolutionMode.Strict)
                .build());
    after(
        "conv2d-softmax",
        format,
        () -> new ConvolutionLayer.Builder(1, 1).nOut(3).activation(Activation.SOFTMAX).build());
  }

  private void shapes(CNN2DFormat format) {
    boolean first = format == CNN2DFormat.NCHW;
    InputType image = image(format);
    after("upsample2d", format, () -> new Upsampling2D.Builder().size(new int[] {2, 1}).build());
    after("pad2d", format, () -> new ZeroPaddingLayer.Builder(1, 0, 0, 2).build());
    after("crop2d", format, () -> new Cropping2D(1, 0, 1, 2));
    after("space-to-depth", format, () -> new SpaceToDepthLayer.Builder(2, format).build());
    after(
        "space-to-batch",
        format,
        () ->
            new SpaceToBatchLayer.Builder(new int[] {2, 3}, new int[][] {{0, 2}, {1, 2}}).build());
    after("batch-norm2d", format, () -> new BatchNormalization.Builder().build());
    after(
        "prelu2d",
        format,
        () -> new PReLULayer.Builder().inputShape(image.getShape(false)).sharedAxes(2).build());
    add(
        "lrn-" + format,
        InputType.convolutional(2, 1, 2, format),
        () ->
            layers(
                pointwise(6),
                new LocalResponseNormalization.Builder().k(1.5).n(3).alpha(0.4).beta(0.6).build(),
                pixelLoss()));
    add(
        "flatten-" + format,
        InputType.convolutional(2, 3, 2, format),
        () -> layers(pointwise(2), out()));
    for (PoolingType kind : PoolingType.values()) {
      add(
          "global2d-" + kind + "-" + format,
          image,
          () -> layers(pointwise(2), new GlobalPoolingLayer.Builder(kind).pnorm(3).build(), out()));
    }
    add(
            "pixel-softmax-" + format,
            image,
            () ->
                layers(
                    pointwise(3),
                    new CnnLossLayer.Builder(LossFunction.MCXENT)
                        .activation(Activation.SOFTMAX)
                        .build()))
        .labels(oneHot(first ? 1 : 3));
    INDArray priors = Nd4j.createFromArray(new double[][] {{1, 1.5}, {2, 0.75}});
    add(
            "yolo-" + format,
            InputType.convolutional(2, 3, 2, format),
            () ->
                layers(
                    pointwise(14),
                    new Yolo2OutputLayer.Builder()
                        .boundingBoxPriors(priors)
                        .lambdaCoord(3)
                        .lambdaNoObj(0.4)
                        .build()))
        .labels((shape, random) -> first ? boxes() : boxes().permute(0, 2, 3, 1).dup('c'));
  }

  /** One box (left, top, right, bottom, class) per example, in the cell that holds its centre. */
  private static INDArray boxes() {
    double[][] boxes = {{0.1, 0.2, 1.2, 1.1, 0}, {1.6, 0.9, 2.9, 1.8, 1}, {0.3, 1.1, 2.4, 1.9, 1}};
    INDArray labels = Nd4j.zeros(DataType.DOUBLE, BATCH, 6, 2, 3);
    for (int n = 0; n < BATCH; n++) {
      double[] box = boxes[n];
      int x = (int) ((box[0] + box[2]) / 2);
      int y = (int) ((box[1] + box[3]) / 2);
      for (int i = 0; i < 4; i++) {
        labels.putScalar(n, i, y, x, box[i]);
      }
      labels.putScalar(n, 4 + (int) box[4], y, x, 1);
    }
    return labels;
  }

  private void volumes(Convolution3D.DataFormat format) {
    InputType volume = InputType.convolutional3D(format, 2, 3, 4, 2);
    long[] shape =
        format == Convolution3D.DataFormat.NCDHW
            ? new long[] {2, 2, 3, 4}
            : new long[] {2, 3, 4, 2};
    Supplier<Layer> head =
        () -> new Convolution3D.Builder(1, 1, 1).dataFormat(format).nOut(2).build();
    Supplier<Layer> loss =
        () -> new Cnn3DLossLayer.Builder(format).lossFunction(LossFunction.MSE).build();
    Map<String, Supplier<Layer>> all = new TreeMap<>();
    for (ConvolutionMode mode : List.of(ConvolutionMode.Truncate, ConvolutionMode.Same)) {
      int pad = mode == ConvolutionMode.Same ? 0 : 1;
      all.put(
          "conv3d-" + mode,
          () ->
              new Convolution3D.Builder(1, 2, 3)
                  .stride(1, 1, 2)
                  .padding(0, pad, 0)
                  .convolutionMode(mode)
                  .dataFormat(format)
                  .nOut(3)
                  .build());
      all.put(
          "deconv3d-" + mode,
          () ->
              new Deconvolution3D.Builder()
                  .kernelSize(1, 2, 3)
                  .stride(1, 2, 1)
                  .convolutionMode(mode)
                  .dataFormat(format)
                  .nOut(1)
                  .build());
      for (PoolingType kind : List.of(PoolingType.MAX, PoolingType.AVG)) {
        all.put(
            "pool3d-" + kind + "-" + mode,
            () ->
                new Subsampling3DLayer.Builder(kind)
                    .kernelSize(1, 2, 3)
                    .stride(1, 1, 2)
                    .padding(0, pad, 0)
                    .convolutionMode(mode)
                    .dataFormat(format)
                    .build());
      }
    }
    all.put(
        "upsample3d",
        () -> new Upsampling3D.Builder().size(new int[] {1, 2, 1}).dataFormat(format).build());
    if (format == Convolution3D.DataFormat.NCDHW) {
      all.put("pad3d", () -> new ZeroPadding3DLayer.Builder(1, 0, 0, 1, 0, 0).build());
      all.put("crop3d", () -> new Cropping3D(1, 0, 0, 1, 1, 2));
      add(
              "global3d",
              volume,
              () -> layers(head.get(), new GlobalPoolingLayer(PoolingType.AVG), out()))
          .shape(shape);
    }
    all.forEach(
        (name, layer) ->
            add(name + "-" + format, volume, () -> layers(head.get(), layer.get(), loss.get()))
                .shape(shape));
    add("flatten-" + format, volume, () -> layers(head.get(), out()))
        .list(
            list ->
                list.inputPreProcessor(1, new Cnn3DToFeedForwardPreProcessor(2, 3, 4, 2, format)))
        .shape(shape);
  }

  private void others() {
    CNN2DFormat format = CNN2DFormat.NCHW;
    Supplier<Layer> conv = () -> new ConvolutionLayer.Builder(2, 2).nOut(2).build();
    add("flat-image", InputType.convolutionalFlat(3, 4, 2), () -> layers(conv.get(), out()))
        .shape(24);
    add("handover-conv", InputType.convolutional(3, 3, 2), () -> layers(conv.get(), out()))
        .with(b -> b.updater(new Adam(0.05)).l2(0.01));
    after(
        "global2d-kept",
        format,
        () -> new GlobalPoolingLayer.Builder().collapseDimensions(false).build());
    after("random-SpatialDropout", format, () -> new DropoutLayer(new SpatialDropout(0.8)));
    after("constraint-conv2d", format, conv)
        .with(b -> b.constrainWeights(new MaxNormConstraint(0.3, 1, 2, 3)));
    after(
        "penalty-depthwise",
        format,
        () -> new DepthwiseConvolution2D.Builder(2, 2).l2(0.1).build());
    add(
        "local2d-square",
        InputType.convolutional(3, 3, 2),
        () ->
            layers(new LocallyConnected2D.Builder().kernelSize(2, 2).nOut(2).build(), pixelLoss()));
    after("pixel-mask", format, () -> pointwise(2))
        .labelMask((shape, random) -> BITS.fill(new long[] {BATCH, 1, 4, 6}, random));
    for (boolean plain : new boolean[] {true, false}) {
      add(
          "capsules" + (plain ? "" : "-biased"),
          InputType.convolutional(3, 4, 2),
          () -> {
            PrimaryCapsules.Builder primary =
                new PrimaryCapsules.Builder(3, 1).kernelSize(2, 2).stride(1, 1).hasBias(!plain);
            return layers(
                (plain ? primary : primary.useLeakyReLU(0.2)).build(),
                new CapsuleLayer.Builder(2, 2, 3).hasBias(!plain).build(),
                new CapsuleStrengthLayer.Builder().build(),
                new LossLayer.Builder(LossFunction.MSE).build());
          });
    }
  }
}
