// Figures and names as the page spells them.

/** @import { Label, Overview } from './types.js' */
import { swatch } from './colors.js';
import { el, styled } from './dom.js';
import { state } from './state.js';

const COUNT = new Intl.NumberFormat('en-US');
const SECONDS = new Intl.NumberFormat('en-US', { minimumFractionDigits: 3, maximumFractionDigits: 3 });

/** @type {Record<string, string>} */
const METRIC_TITLES = { cpu: 'CPU time', wait: 'Wait time', blocked: 'Blocked time', preempted: 'Preempted time' };

/** @type {Overview['metrics']} */
let metrics = [];

/** @param {Overview} overview */
export function learnMetrics(overview) {
  metrics = overview.metrics;
}

/** @param {string} name */
export function metricTitle(name) {
  return Object.hasOwn(METRIC_TITLES, name) ? METRIC_TITLES[name] : name;
}

/** @param {number} number */
export function count(number) {
  return COUNT.format(number);
}

/** @param {number} ns */
export function seconds(ns) {
  return ns > 0 && ns < 5e5 ? '<0.001 s' : `${SECONDS.format(ns / 1e9)} s`;
}

/** In the unit of the chosen metric. @param {number} value */
export function amount(value) {
  return metrics.find((metric) => metric.name === state.metric)?.is_time ? seconds(value) : count(value);
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 0.05 ? '<0.1%' : `${share.toFixed(1)}%`;
}

/** A share, on a bar of that length. It is blank for nothing. @param {number} part @param {number} whole */
export function shareCell(part, whole) {
  return styled(el('span', 'share', part > 0 && percent(part, whole)), { '--share': whole ? part / whole : 0 });
}

/** An amount and its share. @param {number} part @param {number} whole */
export function costCells(part, whole) {
  return [el('span', 'figure', part > 0 && amount(part)), shareCell(part, whole)];
}

/** @param {Label} label */
export function nameCell(label) {
  // Code without a name differs only in the address at its end.
  const dir = /\+0x[0-9a-f]+$/.test(label.name) ? 'rtl' : 'ltr';
  return el(
    'span',
    { className: `name clip ${label.kind}`, title: label.name, dir },
    el('bdi', { dir: 'ltr' }, label.name),
  );
}

/** @param {Label} label */
export function detailCell(label) {
  const isCode = label.kind === 'user' || label.kind === 'kernel';
  return el('span', 'detail clip', isCode && swatch(label), label.detail);
}

/** For a view without samples. */
export function nothingHere() {
  const isFiltered = state.filter.length > 0 || state.time !== '';
  return el(
    'p',
    'note',
    isFiltered ? 'No sample passes the filters. Press r to remove them.' : 'There are no samples.',
  );
}
