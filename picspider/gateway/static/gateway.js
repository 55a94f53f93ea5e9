// Talking to the gateway.

export class GatewayError extends Error {
  constructor(message, status, answer) {
    super(message);
    Object.assign(this, { status, answer });
  }
}

// fetch() refuses a relative address on a page that was opened as http://user:token@host/.
export function address(path, query = {}) {
  const url = new URL(path, location.origin + location.pathname);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  return url.href;
}

// An integer that a double can't hold stays as it was written.
const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

// Returns the gateway's response, or throws its error in its own words. `body` is JSON or a form.
export async function respond(path, { query, body, method = body ? "POST" : "GET", signal } = {}) {
  const isJson = body && !(body instanceof FormData);
  const content = isJson ? { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) } : { body };
  const response = await fetch(address(path, query), { method, ...content, signal }).catch(() => {
    throw new GatewayError("The gateway does not answer.", 0);
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new GatewayError(answer?.error?.detail ?? `The gateway answered ${response.status}.`, response.status, answer);
}

export const ask = async (path, options) => parseExactly(await (await respond(path, options)).text());
