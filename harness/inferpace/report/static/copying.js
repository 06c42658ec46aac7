// Gives every command a button that copies it.
for (const command of document.querySelectorAll(".command")) {
  const code = command.querySelector("code");
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.addEventListener("click", () => {
    // The newer navigator.clipboard is missing on a page that a plain HTTP server shows.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  command.append(button);
}
