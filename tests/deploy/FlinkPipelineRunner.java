package org.apache.beam.runners.flink;

import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** Stands in for the class that Beam asks Flink to run. It ignores the pipeline, and its job never ends. */
public class FlinkPipelineRunner {
  public static class Pause implements MapFunction<Long, Long> {
    @Override
    public Long map(Long number) throws InterruptedException {
      Thread.sleep(100);
      return number;
    }
  }

  public static void main(String[] arguments) throws Exception {
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    flink.fromSequence(0, Long.MAX_VALUE).map(new Pause()).sinkTo(new DiscardingSink<>());
    flink.execute("endless");
  }
}
