// What the server answers; `../api` has the meaning of each field. Only the type checker reads this file.

/**
 * @typedef {{amount: number, samples: number}} Cost
 * @typedef {'user' | 'kernel' | 'group' | 'missing'} Kind
 * @typedef {{name: string, detail: string, kind: Kind, function: number | null, filter: string | null}} Label
 *
 * @typedef {object} Overview
 * @property {string} result
 * @property {string | null} command
 * @property {{id: string, message: string}[]} findings
 * @property {{title: string, lines: [string, string][], table: string}[]} sections
 * @property {number} elapsed_ns
 * @property {{time_ns: number, label: string}[]} marks
 * @property {[number, number][]} pauses
 * @property {{name: string, is_time: boolean}[]} metrics
 * @property {string[]} varying
 * @property {string[]} modules
 * @property {number} most_busy_cpus
 *
 * @typedef {Label & {totals: number[], amounts: number[][]}} Lane
 * @typedef {object} Timeline
 * @property {number} from_ns
 * @property {number} bucket_ns
 * @property {string[]} layers
 * @property {number[][]} all
 * @property {Lane[]} lanes
 * @property {number} lanes_left_out
 *
 * @typedef {[depth: number, label: number, own: number, total: number, samples: number, inlined: boolean,
 *   caption: string]} FlameBox
 * @typedef {{whole: number, zoom: number[], labels: Label[], boxes: FlameBox[], goes_deeper: boolean}} Flame
 * @typedef {{functions: number[], total: Cost, whole: number}} Found
 *
 * @typedef {Label & {depth: number, own: Cost, total: Cost | null, inlined: boolean, open: boolean | null}} Entry
 * @typedef {{depth: number, more: number}} Rest
 * @typedef {{whole: number, rows: (Entry | Rest)[]}} Table
 *
 * @typedef {{line: number | null, text: string | null, own: Cost, total: Cost}} Line
 * @typedef {{file: string | null, found_at: string | null, warning: string | null, lines: Line[]}} SourceFile
 * @typedef {{whole: number, files: SourceFile[]}} Source
 * @typedef {Line & {address: string, file: string | null, follows_gap: boolean}} Instruction
 * @typedef {{function: string, module: string, problem: string | null, instructions: Instruction[]}} Run
 * @typedef {{whole: number, runs: Run[], runs_left_out: number}} Assembly
 *
 * @typedef {object} Module
 * @property {string} module
 * @property {string} path
 * @property {string | null} build_id
 * @property {'full' | 'functions' | 'exports' | 'none'} status
 * @property {number} self_samples
 * @property {number} unnamed_samples
 * @property {string | null} cause
 * @property {string | null} remedy
 * @property {string[]} used
 * @property {{path: string, reason: string}[]} rejected
 * @property {string[]} searched
 *
 * @typedef {{overview: Overview, timeline: Timeline, flame: Flame, search: Found, table: Table, 'hot-path': number[],
 *   function: Label, source: Source, assembly: Assembly, symbols: {samples: number, modules: Module[]}}} Answers
 *
 * @typedef {object} View One of the tabs.
 * @property {HTMLElement} element
 * @property {() => void} update Brings it in line with the state.
 * @property {HTMLElement} [keyTarget] What takes the keyboard when the view is shown.
 */

export {};
