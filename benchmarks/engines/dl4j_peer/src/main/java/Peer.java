import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Map;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Trains a network in DL4J. Each line of standard input gets one line of standard output.
 *
 * <p>A folder's path loads its model.zip, x.bin and perhaps y.bin, and gets the number of trainable
 * parameters. An empty line takes one step on that data, and gets the loss before it.
 */
public final class Peer {
  private static final long WARM_UP_NANOSECONDS = 4_000_000_000L;

  private final MultiLayerNetwork net;
  private final INDArray x;
  private final INDArray y;

  private Peer(File folder) throws IOException {
    File labels = new File(folder, "y.bin");
    net = MultiLayerNetwork.load(new File(folder, "model.zip"), true);
    x = Nd4j.readBinary(new File(folder, "x.bin"));
    y = labels.exists() ? Nd4j.readBinary(labels) : null;
  }

  private double step() {
    if (y == null) {
      net.pretrainLayer(0, x);
      return net.getLayer(0).score();
    }
    net.fit(x, y);
    return net.score();
  }

  private long trainableCount() {
    long count = 0;
    for (Map.Entry<String, INDArray> param : net.paramTable().entrySet()) {
      count += param.getKey().matches(".*_(mean|var)") ? 0 : param.getValue().length();
    }
    return count;
  }

  /** Lets the JIT compile the step, on a copy, so that the real run starts from the given weights. */
  private static void warmUp(File folder) throws IOException {
    Peer copy = new Peer(folder);
    for (long end = System.nanoTime() + WARM_UP_NANOSECONDS; System.nanoTime() < end; ) {
      copy.step();
    }
    Nd4j.getWorkspaceManager().destroyAllWorkspacesForCurrentThread();
    System.gc();
  }

  public static void main(String[] args) throws IOException {
    PrintStream answers = System.out;
    System.setOut(System.err);
    // With workspaces, ND4J's periodic collections only cost time.
    Nd4j.getMemoryManager().togglePeriodicGc(false);
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
    Peer peer = null;
    for (String line; (line = requests.readLine()) != null; ) {
      if (line.isEmpty()) {
        answers.println(peer.step());
      } else {
        warmUp(new File(line));
        peer = new Peer(new File(line));
        answers.println(peer.trainableCount());
      }
    }
    System.exit(0);
  }
}
