// Choosing a class by typing, and the dialog that asks for a name or a yes.

import { $, el, fill, icon, key, name, number } from "./dom.js";
import { chip, DROP, folded, textOf } from "./labels.js";
import { isWork, model } from "./model.js";
import { Refused, Unreachable } from "./server.js";
import { sentence } from "./toast.js";

const LISTED = 60;
const spelling = (text) => text.normalize("NFKC").toUpperCase().toLowerCase().replaceAll("\u2019", "'").replace(/\s+/g, "");

/**
 * Resolves to {number}, {create}, {command}, or null if it was cancelled.
 * `first` are the classes to list first. `forImages` also offers to create a class, to drop and to skip.
 * With several labels an image, `present` are those that choosing would remove.
 */
export function pick(title, { first = [], without, forImages = false, present }) {
  const [dialog, input] = [$("picker"), $("picker-input")];
  const classes = model.state.classes.filter((each) => each.number !== without).map((each) => ({ ...each, name: textOf([each.number]) }));
  let choices, active;
  fill($("picker-title"), title);
  input.value = "";
  input.placeholder = classes.length ? "Type a class" : "Type a name for the first class";

  return new Promise((resolve) => {
    const finish = (choice) => (dialog.close(), resolve(choice));
    const activate = (position, scroll) => {
      active = position;
      choices.forEach(({ node }, n) => (node.ariaSelected = String(n === active)));
      input.setAttribute("aria-activedescendant", choices[active]?.node.id ?? "");
      if (scroll) choices[active]?.node.scrollIntoView({ block: "nearest" });
    };
    input.oninput = () => {
      const typed = input.value.trim();
      const found = matches(classes, typed, first);
      choices = [...found.slice(0, LISTED).map((each) => classChoice(each, present)), ...(forImages ? otherChoices(classes, typed) : [])];
      choices.forEach((choice, n) => {
        const events = { onclick: () => finish(choice), onpointermove: () => activate(n) };
        choice.node = el("div", { role: "option", id: `option-${n}`, ...events }, choice.content);
      });
      fill($("options"), choices.length ? choices.map(({ node }) => node) : el("p", {}, "No class has such a name."));
      $("picker-more").textContent = found.length > LISTED ? `Type to find ${number(found.length - LISTED)} more` : "";
      activate(typed || found.length ? 0 : -1, true);
    };
    input.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.isComposing || !(step || event.key === "Enter")) return;
      event.preventDefault();
      event.stopPropagation();
      if (step) activate((active + step + choices.length) % choices.length, true);
      else if (choices[active]) finish(choices[active]);
    };
    dialog.onclose = () => dialog.open || resolve(null); // the event of an earlier closing can come late
    dialog.showModal();
    input.oninput();
  });
}

function classChoice(each, present) {
  const aside = present ? (present.includes(each.number) ? "Remove" : "Add") : number(each.count);
  return { number: each.number, content: [chip([each.number]), el("span.count", {}, aside)] };
}

/** A new class comes after every class that might be meant, so that a slip of the finger makes none. */
function otherChoices(classes, typed) {
  const action = (command, symbol, text, letter) =>
    folded(text).startsWith(folded(typed)) && { command, content: [icon(symbol), text, el("span.count", {}, key(letter))] };
  const isSet = model.state.multiLabel && (spelling(typed) === "none" || typed.includes(";"));
  const isNew = typed && spelling(typed) !== DROP && !isSet && !classes.some((each) => spelling(each.name) === spelling(typed));
  return [
    isNew && { create: typed, content: [icon("plus"), el("span.clip", {}, "Create the class “", name(typed), "”")] },
    action("drop", "dropped", "Drop from the data set", "D"),
    isWork() && action("skip", "skipped", "Skip for now", "S"),
  ].filter(Boolean);
}

function matches(classes, typed, first) {
  const wanted = folded(typed);
  const digits = (text) => text.replace(/\D/g, "");
  const rank = ({ name: label }) => {
    const text = folded(label);
    const tests = [
      label === typed,
      text === wanted,
      text.startsWith(wanted),
      wanted.split(" ").every((word) => ` ${text}`.includes(` ${word}`)),
      wanted.split(" ").every((word) => text.includes(word)),
      wanted.length > 3 && digits(text) === digits(wanted) && isOneSlipFrom(wanted, text),
    ];
    return tests.indexOf(true);
  };
  const lateness = (each) => (first.includes(each.number) ? first.indexOf(each.number) : first.length);
  const ranked = classes.map((each) => ({ ...each, rank: rank(each) })).filter((each) => each.rank >= 0);
  return ranked.sort((one, other) => one.rank - other.rank || lateness(one) - lateness(other));
}

/** One letter is wrong, missing or extra, or two are swapped. */
function isOneSlipFrom(one, other) {
  let same = 0;
  while (same < one.length && one[same] === other[same]) same++;
  const rests = (here, there) => one.slice(same + here) === other.slice(same + there);
  const swapped = one[same] === other[same + 1] && one[same + 1] === other[same];
  return rests(1, 1) || rests(0, 1) || rests(1, 0) || (swapped && rests(2, 2));
}

/** With a `value`, it asks for a name. It stays open, with the reason, if the server refuses `action`. */
export function ask({ title, text = [], value, verb, action }) {
  const [dialog, input] = [$("question"), $("question-input")];
  let isBusy = false;
  fill($("question-title"), title);
  fill($("question-text"), text.map((line) => el("p", {}, line)));
  $("question-error").textContent = "";
  $("question-yes").textContent = verb;
  $("question-no").hidden = !action;
  input.hidden = value === undefined;
  input.value = value ?? "";
  dialog.querySelector("form").onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      await action?.(input.value.trim());
      dialog.close();
    } catch (error) {
      if (error instanceof Refused) $("question-error").textContent = sentence(error.message);
      else if (!(error instanceof Unreachable)) throw error;
    } finally {
      isBusy = false;
    }
  };
  dialog.showModal();
  input.select();
}
