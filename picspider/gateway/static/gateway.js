// Talking to the gateway.

// fetch() refuses a relative address on a page that was opened as http://user:token@host/.
export function address(path, query = {}) {
  const url = new URL(path, location.origin + location.pathname);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  return url;
}

// An integer that a double can't hold stays as it was written.
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

// The gateway's JSON answer. An error of the gateway's is thrown with its own words.
export async function ask(path, { query, body, method = body ? "POST" : "GET", timeout = 600_000 } = {}) {
  const content = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const signal = AbortSignal.timeout(timeout);
  const response = await fetch(address(path, query), { method, ...content, signal }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  const answer = await response.text().then(parseExactly).catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.error?.detail ?? `The gateway answered ${response.status}.`);
}
