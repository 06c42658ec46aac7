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
