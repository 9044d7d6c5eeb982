// Stores a JSON value in the browser. Inside another site's iframe the browser may deny access, and nothing is stored.

/**
 * Return a reader and a writer for `key`. `storage` is the name "localStorage" or "sessionStorage", because merely
 * accessing either object throws when access is denied.
 */
export function memory(storage, key) {
  try {
    const store = window[storage];
    const write = (value) => {
      try {
        store.setItem(key, JSON.stringify(value));
      } catch {} // The storage is full.
    };
    return { read: () => JSON.parse(store.getItem(key)), write };
  } catch {
    return { read: () => null, write: () => {} };
  }
}
