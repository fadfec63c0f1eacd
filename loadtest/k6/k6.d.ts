// The part of k6 that the scenarios use, for the type checker.

declare const __ENV: Record<string, string>;

declare module "k6" {
  export function fail(why: string): never;
  export function sleep(seconds: number): void;
}

declare module "k6/crypto" {
  export function hmac(hash: "sha256", secret: string, text: string, as: "base64rawurl"): string;
}

declare module "k6/encoding" {
  export function b64encode(text: string, as: "rawurl"): string;
}

declare module "k6/execution" {
  export const scenario: { iterationInTest: number };
}

declare module "k6/http" {
  type Params = { headers: Record<string, string> };
  type Response = {
    status: number;
    body: string;
    headers: Record<string, string>;
    timings: { duration: number };
    json(field?: string): any;
  };
  export function get(url: string, params?: Params): Response;
  export function post(url: string, body: string | null, params?: Params): Response;
  export function batch(requests: [string, string, string | null, object][]): Response[];
  export function expectedStatuses(...statuses: (number | { min: number; max: number })[]): object;
  export function setResponseCallback(expected: object): void;
}

declare module "k6/metrics" {
  export class Counter {
    constructor(name: string);
    add(value: number, tags?: Record<string, string>): void;
  }
  export class Trend {
    constructor(name: string, isTime: boolean);
    add(value: number): void;
  }
}
