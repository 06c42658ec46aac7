// Opened from disk, asv's site gets each of its data files from the script beside it.
if (location.protocol === "file:") {
  $.ajaxTransport("+*", (options) => ({
    send(_, complete) {
      const path = options.url.split("?")[0];
      if (!path.endsWith(".json")) return complete(200, "OK", { text: "" });
      const script = document.createElement("script");
      script.src = `${path}.js`;
      script.deliver = (json) => complete(200, "OK", { json });
      script.onerror = () => complete(404, "Not found");
      document.head.append(script);
    },
    abort() {},
  }));
}

// The plug-in with which asv sets bars side by side subtracts their names, and so draws none.
$.plot.plugins = $.plot.plugins.filter((plugin) => plugin.name !== "orderBars");
$.plot.plugins.push({
  init(plot) {
    plot.hooks.processDatapoints.push((_, series, { points, pointsize }) => {
      if (!series.bars.show) return;
      const every = plot.getData();
      const shift = (every.indexOf(series) - (every.length - 1) / 2) * series.bars.barWidth;
      for (let x = 0; x < points.length; x += pointsize) {
        if (points[x] !== null) points[x] += shift;
      }
    });
  },
});
