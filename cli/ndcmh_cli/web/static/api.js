// Calls of the page's own server.

export class ApiError extends Error {
  /** `status` is HTTP's, or 0 if the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
    this.isDown = status === 0 || status === 401 || status === 503;
  }
}

export async function call(path, options = {}) {
  let response, text;
  try {
    response = await fetch(path, { priority: "high", ...options });
    text = await response.text();
  } catch {
    throw new ApiError("ndcmh browse has stopped, or cannot be reached", 0);
  }
  const isJson = response.headers.get("content-type") === "application/json";
  if (response.ok && isJson) return JSON.parse(text);
  throw new ApiError(isJson ? JSON.parse(text).error : response.statusText, response.status);
}
