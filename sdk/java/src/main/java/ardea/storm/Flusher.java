package ardea.storm;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.LockSupport;

/**
 * Sends what an executor has left in its outbox while it is held up in user code, or asleep. Its
 * beat is also the executors' clock. It sleeps while every outbox is empty.
 */
final class Flusher {
  private static final long BEAT = 1_000_000;

  final List<Outbox> outboxes = new CopyOnWriteArrayList<>();
  private final Thread thread = Thread.ofPlatform().daemon().name("flusher").unstarted(this::run);
  private volatile boolean isAsleep;

  /** Goes up each millisecond, while some outbox has something in it. */
  volatile int beat;

  Flusher() {
    thread.start();
  }

  void wake() {
    if (isAsleep) {
      LockSupport.unpark(thread);
    }
  }

  private void run() {
    while (true) {
      isAsleep = true;
      while (outboxes.stream().noneMatch(it -> it.isDirty)) {
        LockSupport.park();
      }
      isAsleep = false;
      LockSupport.parkNanos(BEAT);
      int now = ++beat;
      for (Outbox outbox : outboxes) {
        if (outbox.isDirty && now - outbox.dirtyAt > 1 && outbox.lock.tryLock()) {
          try {
            outbox.flush();
          } finally {
            outbox.lock.unlock();
          }
        }
      }
    }
  }
}
