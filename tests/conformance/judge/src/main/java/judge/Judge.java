package judge;

import java.io.File;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.List;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Lets DL4J itself say what a model file means.
 *
 * <p>{@code Judge build FOLDER [PATTERN]} writes one sub-folder per case, holding model.zip and
 * data.bin. {@code Judge replay FOLDER} restores every such pair, whoever wrote it, and records
 * what DL4J computes beside it.
 */
public final class Judge {
  public static void main(String[] args) throws Exception {
    // Some layers make scratch arrays of the default type, and some print every operation.
    Nd4j.setDefaultDataTypes(DataType.DOUBLE, DataType.DOUBLE);
    System.setOut(new PrintStream(OutputStream.nullOutputStream()));
    File root = new File(args[1]);
    if (args[0].equals("build")) {
      build(root, args.length > 2 ? args[2] : ".*");
    }
    File[] folders = root.listFiles(folder -> new File(folder, "data.bin").exists());
    Arrays.sort(folders);
    for (File folder : folders) {
      attempt(folder, () -> Replay.record(folder));
    }
    System.exit(0);
  }

  private static void build(File root, String pattern) throws Exception {
    List<List<Case>> families =
        List.of(TrainingCases.all(), ImageCases.all(), SeriesCases.all(), GraphCases.all());
    for (List<Case> family : families) {
      for (Case one : family) {
        if (one.name.matches(pattern)) {
          File folder = new File(root, one.name);
          folder.mkdirs();
          attempt(folder, () -> one.write(folder));
        }
      }
    }
  }

  private interface Work {
    void run() throws Exception;
  }

  /** What DL4J cannot do is a finding too, so it is recorded and the other cases go on. */
  private static void attempt(File folder, Work work) throws Exception {
    try {
      work.run();
    } catch (Exception failure) {
      Throwable cause = failure;
      while (cause.getCause() != null) {
        cause = cause.getCause();
      }
      String text = cause + " at " + cause.getStackTrace()[0];
      Files.writeString(new File(folder, "failure.txt").toPath(), text);
      System.err.println(folder.getName() + ": " + text);
    }
  }
}
