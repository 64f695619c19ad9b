// Reads something again and again, without piling up requests.

/** After this long without an answer, what is on screen no longer counts as live. */
export const PATIENCE_MS = 4_000;
const MAX_REST_MS = 3_000;

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * @typedef {object} Task
 * @property {() => Promise<unknown>} read
 * @property {number} everyMs Not all changes have an event: a routine run has none, nor has a revision that expires.
 * @property {() => void} onLate The read goes on.
 * @property {(error: unknown) => void} onError
 */

/**
 * Runs one read at a time, and rests longer after a slow one.
 * @param {Task} task
 * @param {AbortSignal} stopped
 * @returns {() => void} Asks for a read as soon as may be.
 */
export function repeat({ read, everyMs, onLate, onError }, stopped) {
  let [isWanted, wake] = [false, () => {}];
  const sleep = () =>
    new Promise((resolve) => {
      const timer = setTimeout(() => wake(), everyMs);
      wake = () => resolve(clearTimeout(timer));
    });
  const run = async () => {
    for (;;) {
      if (!isWanted) await sleep();
      if (stopped.aborted) return;
      isWanted = false;
      const [started, late] = [performance.now(), setTimeout(() => stopped.aborted || onLate(), PATIENCE_MS)];
      await read().catch((error) => stopped.aborted || onError(error));
      clearTimeout(late);
      await pause(Math.min(150 + 2 * (performance.now() - started), MAX_REST_MS));
    }
  };
  run();
  return () => {
    isWanted = true;
    wake();
  };
}
