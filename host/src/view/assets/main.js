// Puts the page together: the tabs, the theme and the keys that work everywhere.

/** @import { Overview, View } from './types.js' */
import { ask, complain } from './api.js';
import { codeView } from './code.js';
import { learnModules } from './colors.js';
import { byId, el, fill, hideTip, onKeys } from './dom.js';
import { clearFilters, startFilters } from './filters.js';
import { flameView } from './flame.js';
import { learnMetrics } from './format.js';
import { adjust, go, scope, state, watch } from './state.js';
import { startStatus } from './status.js';
import { summaryView } from './summary.js';
import { symbolsView } from './symbols.js';
import { startTimeline } from './timeline.js';
import { treeView } from './tree.js';

const prefersDark = matchMedia('(prefers-color-scheme: dark)');

function applyTheme() {
  document.documentElement.dataset.theme = state.theme || (prefersDark.matches ? 'dark' : 'light');
}

function toggleTheme() {
  adjust({ theme: document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark' });
}

/** @param {Overview} overview @returns {Record<string, () => void>} The key of each tab. */
function startTabs(overview) {
  /** @type {[name: string, title: string, view: View][]} */
  const views = [
    ['summary', 'Summary', summaryView(overview)],
    ['flame', 'Flame graph', flameView()],
    ['bottom-up', 'Bottom-up', treeView('up', overview)],
    ['top-down', 'Top-down', treeView('down', overview)],
    ['source', 'Source', codeView()],
    ['symbols', 'Symbols', symbolsView()],
  ];
  const tabs = views.map(([view, title], index) =>
    el('button', { id: `tab-${view}`, title: `Key ${index + 1}`, onclick: () => go({ view }) }, title),
  );
  fill(byId('tabs'), ...tabs);
  fill(byId('view'), ...views.map(([, , view]) => view.element));
  let shown = -1;
  watch(() => {
    const current = Math.max(
      0,
      views.findIndex(([name]) => name === state.view),
    );
    const [, title, view] = views[current];
    if (current !== shown) {
      shown = current;
      views.forEach(([, , other], index) => {
        other.element.hidden = index !== current;
        tabs[index].ariaCurrent = String(index === current);
      });
      document.title = `${overview.result} · ${title} · prof`;
      hideTip();
      (view.keyTarget ?? view.element).focus({ preventScroll: true });
    }
    view.update();
  });
  byId('search').addEventListener('keydown', (event) => {
    if (!['Enter', 'ArrowDown'].includes(event.key)) return;
    event.preventDefault();
    (views[shown][2].keyTarget ?? views[shown][2].element).focus();
  });
  return Object.fromEntries(views.map(([view], index) => [index + 1, () => go({ view })]));
}

/** @param {Overview} overview */
function start(overview) {
  learnMetrics(overview);
  learnModules(overview);
  fill(byId('result'), overview.result).title = overview.result;
  fill(byId('command'), overview.command).title = overview.command ?? '';
  let lastScope = '';
  watch(() => {
    if (JSON.stringify(scope()) !== lastScope) complain('');
    lastScope = JSON.stringify(scope());
  });
  startFilters(overview);
  startTimeline(overview);
  onKeys(document.documentElement, {
    ...startStatus(),
    ...startTabs(overview),
    '/': () => byId('search').focus(),
    '?': () => byId('help').togglePopover(),
    d: toggleTheme,
    i: () => go({ fold: !state.fold }),
    r: clearFilters,
    t: () => byId('lanes').focus(),
  });
}

watch(applyTheme);
prefersDark.addEventListener('change', () => adjust({}));
byId('theme').onclick = toggleTheme;
await ask('overview', {}, start);
