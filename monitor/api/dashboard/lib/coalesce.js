/**
 * Wraps an async job so that it never overlaps itself. Calls made while it runs share one more
 * run, so a burst of changes costs two loads and the last answer is always the newest.
 */
export function coalesce(job) {
  let running = Promise.resolve();
  let waiting = null;
  return () => {
    waiting ??= running.then(() => {
      const run = job();
      running = run.catch(() => {});
      waiting = null;
      return run;
    });
    return waiting;
  };
}
