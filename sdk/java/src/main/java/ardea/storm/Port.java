package ardea.storm;

/** An executor's queues and ack trees, which are in Rust. Its {@code port.rs} has the details. */
final class Port {
  static final int STOP = 1;
  static final int PAUSED = 2;
  static final int HALTED = 4;
  static final int BLOCKED = 8;

  private Port() {}

  static native int send(long port, int outlet, byte[] parcel, int length);

  static native boolean flush(long port, long[] entries, int length);

  static native long reserve(long port, int number);

  static native long[] settled(long port);

  static native byte[] receive(long port);

  static native int poll(long port, long nanos, boolean isHeld);
}
