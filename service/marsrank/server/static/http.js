// fetch, with a time limit and with failures that a person can read.

const TIMEOUT_S = 10;

// fetch takes only Latin-1 in a header, and the service compares the key's UTF-8 bytes.
export const headerValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** Gives the response once its whole body has come. */
export async function send(url, options = {}) {
  const timeout = AbortSignal.timeout(TIMEOUT_S * 1000);
  const signal = options.signal ? AbortSignal.any([options.signal, timeout]) : timeout;
  try {
    const response = await fetch(url, { ...options, signal, cache: "no-store" });
    await response.clone().arrayBuffer();
    return response;
  } catch {
    const cause = timeout.aborted ? `did not answer within ${TIMEOUT_S} seconds` : "cannot be reached";
    throw new Error(`The service ${cause}.`);
  }
}
