// Creating, renaming, merging and deleting classes. Each takes a dialog of its own, so that none happens by a slip.

import { counted, name } from "./dom.js";
import { nameOf, textOf } from "./labels.js";
import { model } from "./model.js";
import { open, refresh } from "./navigation.js";
import { ask, pick } from "./picker.js";
import { inTurn, post } from "./server.js";
import { tell } from "./toast.js";

const shown = () => Number(model.view.number);
const change = (action, body) => inTurn(() => post(action, body).then(() => refresh()));

export function create() {
  const action = (typed) => change("answer", { new_class: typed }).then(() => tell("Created the class ", name(typed), "."));
  ask({ title: "New class", text: ["The model learns it once it has an image."], value: "", verb: "Create", action });
}

export function rename(number = shown()) {
  const text = ["The model, the report and the tables get the new name. Your files and folders keep theirs."];
  const action = (typed) => change("rename", { number, name: typed });
  ask({ title: ["Rename ", nameOf([number])], text, value: textOf([number]), verb: "Rename", action });
}

export async function merge(number = shown()) {
  const into = (await pick(["Merge ", nameOf([number]), " into"], { without: number }))?.number;
  if (into === undefined) return;
  const size = model.state.classes.find((each) => each.number === number)?.count ?? 0;
  const text = [
    ["The class ", nameOf([number]), `, with its ${counted(size, "labelled image")}, becomes part of `, nameOf([into]), "."],
    "Your files and folders stay as they are, and you can undo this.",
  ];
  const action = () => change("merge", { number, into }).then(() => open({ ...model.view, number: into }));
  ask({ title: "Merge two classes?", text, verb: "Merge", action });
}

export function remove(number = shown()) {
  const action = () => change("delete", { number }).then(() => open({ queue: "next" }));
  ask({ title: ["Delete ", nameOf([number]), "?"], text: ["No image has this class."], verb: "Delete", action });
}
