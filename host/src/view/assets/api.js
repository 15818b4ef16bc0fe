// Asks the server. The page is marked busy while any question is open.

/** @import { Answers } from './types.js' */
import { byId } from './dom.js';

let waiting = 0;

/** @param {number} change */
function count(change) {
  waiting += change;
  document.body.ariaBusy = String(waiting > 0);
}

/** @param {string} message An empty one hides the last. */
export function complain(message) {
  Object.assign(byId('error'), { textContent: message, hidden: !message });
}

/**
 * Resolves to whether there was an answer. A failure is shown to the user.
 * @template {keyof Answers} T
 * @param {T} topic
 * @param {object} question
 * @param {(answer: Answers[T]) => void} show
 */
export async function ask(topic, question, show) {
  count(1);
  try {
    const response = await fetch(`api/${topic}`, { method: 'POST', body: JSON.stringify(question) }).catch(() => null);
    if (response?.ok) show(await response.json());
    else
      complain(response ? await response.text() : 'prof view has stopped. Start it again, and open its new address.');
    return response?.ok ?? false;
  } finally {
    // Later, so that a question that follows from this one leaves no gap.
    setTimeout(count, 0, -1);
  }
}

/**
 * A function to call with the current question whenever it may have changed. It asks one at a time, and skips
 * those that were overtaken, so that a drag cannot bury the server.
 * @template {keyof Answers} T
 * @param {T} topic
 * @param {(answer: Answers[T]) => void} show
 * @returns {(question: object) => void}
 */
export function follow(topic, show) {
  let wanted = '';
  let asking = false;
  return async (question) => {
    const text = JSON.stringify(question);
    if (text === wanted) return;
    wanted = text;
    if (asking) return;
    asking = true;
    try {
      for (let asked = ''; asked !== wanted;) {
        asked = wanted;
        await ask(topic, JSON.parse(asked), (answer) => asked === wanted && show(answer));
      }
    } finally {
      asking = false;
    }
  };
}
