// anywidget takes one module, and ours are many. They arrive as text, and become blob URLs here.

function load(sources) {
  const urls = {};
  const urlOf = (name) => {
    if (!urls[name]) {
      const linked = sources[name].replace(/from "\.\/([\w.]+)"/g, (_, other) => `from "${urlOf(other)}"`);
      urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
    }
    return urls[name];
  };
  return import(urlOf("main.js")).finally(() => Object.values(urls).forEach((url) => URL.revokeObjectURL(url)));
}

export default () => {
  let started;
  return {
    initialize({ model }) {
      const early = [];
      const keep = (message) => early.push(message);
      model.on("msg:custom", keep);
      started = load(model.get("sources")).then((main) => {
        model.off("msg:custom", keep);
        return main.start(model, early);
      });
      return () => started.then((page) => page.end());
    },
    async render({ el }) {
      return (await started).render(el);
    },
  };
};
