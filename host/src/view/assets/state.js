// All that the user has chosen. It lives in the URL's fragment, so reloading, going back and bookmarks work.

const DEFAULTS = {
  view: 'summary',
  /** As `--filter` takes them. */
  filter: /** @type {string[]} */ ([]),
  /** As `--time-filter` takes it. */
  time: '',
  metric: 'cpu',
  fold: false,
  search: '',
  /** The selected function. */
  fn: '',
  lanes: '',
  /** The part of the run that the timeline shows, as FROM:TO. */
  window: '',
  /** The path to the flame graph's widest box. */
  zoom: '',
  inverted: false,
  group: 'function',
  /** The open paths of the two trees, and their sort columns; `-` reverses one. */
  up: /** @type {string[]} */ ([]),
  down: /** @type {string[]} */ ([]),
  upSort: 'own',
  downSort: 'total',
  theme: '',
};

/** @typedef {typeof DEFAULTS} State */

export let state = fromUrl();

/** @type {(() => void)[]} */
const listeners = [];
let pendingUrl = 0;

function fromUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([name, value]) => {
    if (Array.isArray(value)) return [name, given.getAll(name)];
    return [name, typeof value === 'boolean' ? given.has(name) : (given.get(name) ?? value)];
  });
  return /** @type {State} */ (Object.fromEntries(entries));
}

/** @param {State} chosen */
function toUrl(chosen) {
  const encode = (/** @type {string} */ text) => encodeURIComponent(text).replace(/%3A|%3D/g, decodeURIComponent);
  const parts = Object.entries(chosen).flatMap(([name, value]) => {
    if (value === DEFAULTS[/** @type {keyof State} */ (name)]) return [];
    return typeof value === 'boolean' ? [name] : [value].flat().map((text) => `${name}=${encode(text)}`);
  });
  return `#${parts.join('&')}`;
}

/** A step that Back undoes. @param {Partial<State>} changes */
export function go(changes) {
  const before = toUrl(state);
  if (pendingUrl) writeUrl();
  state = { ...state, ...changes };
  if (toUrl(state) !== before) history.pushState(null, '', toUrl(state));
  notify();
}

/** A change too small for the history. @param {Partial<State>} changes */
export function adjust(changes) {
  state = { ...state, ...changes };
  // Browsers refuse history updates at the rate at which a key repeats.
  pendingUrl ||= setTimeout(writeUrl, 300);
  notify();
}

function writeUrl() {
  clearTimeout(pendingUrl);
  pendingUrl = 0;
  history.replaceState(null, '', toUrl(state));
}

function notify() {
  for (const listener of listeners) listener();
}

/** Calls `listener` now and after every change. @param {() => void} listener */
export function watch(listener) {
  listeners.push(listener);
  listener();
}

addEventListener('popstate', () => {
  state = fromUrl();
  notify();
});

/** Which samples the views are about. */
export function scope() {
  return { filters: state.filter, time: state.time, metric: state.metric, fold: state.fold };
}

/** The filters on anything but `key`. @param {string} key */
export function filtersBesides(key) {
  return state.filter.filter((filter) => filter.split(/!?=/)[0] !== key);
}

/** @param {string} filter */
export function toggleFilter(filter) {
  const others = state.filter.filter((other) => other !== filter);
  go({ filter: others.length < state.filter.length ? others : [...others, filter] });
}

/** @param {string} filter */
export function negated(filter) {
  return filter.replace('=', '!=');
}

/** A path of functions is their numbers, joined by dots. @param {string} text */
export function parsePath(text) {
  return text
    .split('.')
    .filter((part) => /^\d{1,9}$/.test(part))
    .map(Number);
}

export function selectedFunction() {
  return parsePath(state.fn).at(0) ?? null;
}

/** @param {number | null} id */
export function selectFunction(id) {
  adjust({ fn: String(id ?? '') });
}
