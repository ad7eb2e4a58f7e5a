// Creating, renaming and merging classes. Each takes a dialog of its own, so that none happens by a slip.

import { inTurn } from "./answering.js";
import { counted, name } from "./dom.js";
import { model } from "./model.js";
import { open, refresh } from "./navigation.js";
import { ask, pick } from "./picker.js";
import { post } from "./server.js";
import { tell } from "./toast.js";

export function create() {
  const action = async (typed) => {
    const created = await inTurn(() => post("create", { name: typed }));
    await refresh();
    tell("Created the class ", name(created.name), ".");
  };
  ask({ title: "New class", text: ["The model learns it once it has an image."], value: "", verb: "Create", action });
}

export function rename() {
  const old = model.view.text;
  const text = ["The model, the report and the tables get the new name. Your files and folders keep theirs."];
  ask({ title: ["Rename ", name(old)], text, value: old, verb: "Rename", action: (typed) => change("rename", old, typed) });
}

export async function merge() {
  const old = model.view.text;
  const into = (await pick(["Merge ", name(old), " into"], { without: old }))?.label;
  if (!into) return;
  const size = model.state.classes.find((each) => each.name === old).count;
  const text = [
    ["The class ", name(old), `, with its ${counted(size, "labelled image")}, becomes part of `, name(into), "."],
    "Your files and folders stay as they are. You can undo this until you save the model or end the review.",
  ];
  ask({ title: "Merge two classes?", text, verb: "Merge", action: () => change("merge", old, into) });
}

async function change(kind, old, wanted) {
  const changed = await inTurn(() => post(kind, { name: old, new: wanted }));
  await open({ ...model.view, text: changed.name });
  tell(name(old), kind === "merge" ? " is now part of " : " is now called ", name(changed.name), ".");
}
