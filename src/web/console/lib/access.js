// The key that has signed in. The service decides what it may do; this only hides what it may not.

/** @typedef {{ name: string, scopes: string[], shop_id: string | null }} Key */

/** @type {Key} */
export const key = { name: "", scopes: [], shop_id: null };

const MAKE_MONEY = ["payments", "buy", "codes"];

/**
 * Whether an admin key of this shop, or of the whole service, has the scope and can grant it.
 * @type {(scope: string) => boolean}
 */
export const comesWithAdmin = (scope) => !key.shop_id || !MAKE_MONEY.includes(scope);

/** @type {(...scopes: string[]) => boolean} */
export const may = (...scopes) =>
  scopes.some(
    (scope) =>
      key.scopes.includes(scope) || (key.scopes.includes("admin") && comesWithAdmin(scope)),
  );

/**
 * For what belongs to the whole service, and not to one shop.
 * @type {(...scopes: string[]) => boolean}
 */
export const mayEverywhere = (...scopes) => !key.shop_id && may(...scopes);
