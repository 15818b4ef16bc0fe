// How well each module is named, why, and where prof searched.

/** @import { Module, View } from './types.js' */
import { follow } from './api.js';
import { el, fill } from './dom.js';
import { shareCell } from './format.js';
import { facts, prose } from './summary.js';

const STATUS = { full: 'functions and lines', functions: 'functions', exports: 'exports only', none: 'none' };

/** @param {Module} module @param {number} samples */
function moduleRow(module, samples) {
  /** @type {[string, (string | null)[]][]} */
  const trail = [
    ['Path', [module.path]],
    ['Build ID', [module.build_id]],
    ['Remedy', [module.remedy]],
    ['Used', module.used],
    ['Rejected', module.rejected.map(({ path, reason }) => `${path} ${reason}`)],
    ['Searched', module.cause ? module.searched : []],
  ];
  const lines = trail.flatMap(([label, values]) =>
    values
      .filter((value) => value !== null)
      .map((value, index) => /** @type {[string, string]} */ ([index ? '' : label, value])),
  );
  const heading = el(
    'summary',
    'row',
    shareCell(module.self_samples, samples),
    shareCell(module.unnamed_samples, samples),
    el('span', 'name clip', module.module),
    el('span', `status ${module.status}`, STATUS[module.status]),
    el('span', 'clip hint', ...prose(module.cause ?? '')),
  );
  const matters = module.remedy !== null && module.unnamed_samples >= samples / 100 && module.unnamed_samples > 0;
  return el('details', { open: matters }, heading, facts(lines));
}

/** @returns {View} */
export function symbolsView() {
  const element = el('div', { id: 'symbols', tabIndex: -1 });
  const load = follow('symbols', ({ samples, modules }) => {
    const titles = ['Self', 'Unnamed', 'Module', 'Symbols', 'What is missing'];
    const head = el('div', 'row head', ...titles.map((title, index) => el('span', index < 2 ? 'figure' : '', title)));
    fill(element, head, ...modules.map((module) => moduleRow(module, samples)));
  });
  return { element, update: () => load({}) };
}
