// The key that has signed in. The service decides what it may do; this only hides what it may not.

/** @typedef {{ name: string, scopes: string[], shop_id: string | null }} Key */

/** @type {Key} */
export const key = { name: "", scopes: [], shop_id: null };

/** @type {(...scopes: string[]) => boolean} */
export const may = (...scopes) => key.scopes.some((own) => own === "admin" || scopes.includes(own));

/**
 * For what belongs to the whole service, and not to one shop.
 * @type {(...scopes: string[]) => boolean}
 */
export const mayEverywhere = (...scopes) => !key.shop_id && may(...scopes);
