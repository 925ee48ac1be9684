// After a reload JupyterLab ignores updates to outputs from before it, so static views are saved from here.

/** Replace the panel's static view in the notebook. If it was never saved there, add it to `cell`. */
export function saveStatic(model, { panel, staticView, cell: cellId }) {
  const cells = [...(model.widget_manager?.context?.model?.cells ?? [])].filter((cell) => cell.outputs);
  const output = { output_type: "display_data", data: staticView, metadata: {} };
  const mark = `jt-panel-${panel} `;
  for (const { outputs } of cells) {
    for (let index = 0; index < outputs.length; index++) {
      const html = [outputs.get(index).data["text/html"] ?? ""].flat().join("");
      if (!html.slice(0, 100).includes(mark)) continue;
      if (html !== staticView["text/html"]) outputs.set(index, output);
      return;
    }
  }
  const outputs = cells.find((cell) => cell.id === cellId)?.outputs;
  // Whatever the cell holds is from an earlier run.
  outputs?.clear();
  outputs?.add(output);
}
