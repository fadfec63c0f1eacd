// The service's API, and the shapes of its answers.

/**
 * @typedef {{ id: string, title: string, description: string | null, price: number,
 *   face_value: number | null, currency: string | null, stock: number, remaining: number,
 *   starts_at: string, ends_at: string | null, paused: boolean, state: string }} Voucher
 * @typedef {{ id: string, voucher_id: string, user_id: string, status: string, price: number,
 *   currency: string | null, created_at: string, pay_by: string | null,
 *   redemption_code: string | null }} Order
 * @typedef {{ field: string, detail: string }} FieldError
 * @typedef {{ method?: string, body?: unknown, headers?: Record<string, string>,
 *   seconds?: number }} Options
 */

export class Problem extends Error {
  /**
   * @param {string} code
   * @param {string} detail
   * @param {FieldError[]} errors
   */
  constructor(code, detail, errors = []) {
    super(detail);
    this.code = code;
    this.errors = errors;
  }
}

/** @type {(field: string, detail: string) => Problem} */
export function invalid(field, detail) {
  return new Problem("invalid_input", detail, [{ field, detail }]);
}

/** @type {(path: string, options?: Options) => Promise<any>} */
export async function call(path, { method = "GET", body, headers = {}, seconds = 20 } = {}) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), seconds * 1000);
  try {
    const response = await fetch(path, {
      method,
      cache: "no-cache",
      signal: patience.signal,
      headers: { "Seckill-Console": "1", "Content-Type": "application/json", ...headers },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    const answer = response.status === 204 ? null : await response.json();
    if (response.ok) return answer;
    if (response.status === 401) dispatchEvent(new Event("signedout"));
    throw new Problem(answer.code, answer.detail, answer.errors);
  } catch (error) {
    if (error instanceof Problem) throw error;
    throw new Problem("unavailable", "the service did not answer, so the outcome is unknown");
  } finally {
    clearTimeout(timer);
  }
}

/** @type {(path: string, options?: Options) => Promise<any>} */
export const api = (path, options) => call(`/api/v1${path}`, options);

/** @type {(path: string, body?: unknown) => Promise<any>} */
export const post = (path, body) => api(path, { method: "POST", body });

/** `crypto.randomUUID` would need HTTPS. */
export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Runs a task again and again, until `left` says that its page is gone.
 * @type {(left: AbortSignal, ms: number, task: () => Promise<unknown>) => Promise<void>}
 */
export async function poll(left, ms, task) {
  while (!left.aborted) {
    await task();
    await new Promise((resume) => setTimeout(resume, ms));
  }
}
