// Listens to the daemon's event stream. EventSource cannot send a token, so this uses fetch.

import { request } from "./api.js";

const RETRY_MS = 2000;
// The daemon sends a comment every 10 s, and a dead tunnel may never close.
const SILENCE_LIMIT_MS = 25_000;

/**
 * Keeps a stream open until the function that it returns is called.
 * `onChange` gets `{runIds, alerts}`: which runs changed, and whether an alert did. What was
 * missed is not replayed: `onOpen` is the cue to load everything afresh.
 */
export function listen({ onOpen, onChange, onLost }) {
  let connection;
  let timer;
  let stopped = false;

  function expectMore() {
    clearTimeout(timer);
    timer = setTimeout(() => connection.abort(), SILENCE_LIMIT_MS);
  }

  async function connect() {
    connection = new AbortController();
    expectMore();
    let failure = null;
    try {
      const response = await request("stream", { signal: connection.signal });
      onOpen();
      for await (const data of messages(response.body)) {
        expectMore();
        if (data) onChange({ runIds: data.run_ids ?? [data.run?.id], alerts: "alert" in data });
      }
    } catch (error) {
      failure = error;
    }
    if (stopped) return;
    clearTimeout(timer);
    timer = setTimeout(connect, RETRY_MS);
    onLost(failure);
  }

  connect();
  return () => {
    stopped = true;
    clearTimeout(timer);
    connection.abort();
  };
}

/** Yields each message's data, or null for one that has none. */
async function* messages(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (pending + read.value).split("\n\n");
    pending = blocks.pop();
    for (const block of blocks) {
      const line = block.split("\n").find((each) => each.startsWith("data: "));
      yield line ? JSON.parse(line.slice("data: ".length)).data : null;
    }
  }
}
