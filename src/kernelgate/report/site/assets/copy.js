// Gives each command a button that copies it.
"use strict";

// Has a screen reader say `text`.
function speak(text) {
  document.getElementById("spoken").textContent = text;
}

// Returns whether it worked. If not, the command is left selected, to be copied by hand.
async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // Plain http has no navigator.clipboard, and a browser may refuse it.
    getSelection().selectAllChildren(code);
    const copied = document.execCommand("copy");
    if (copied) getSelection().removeAllRanges();
    return copied;
  }
}

for (const command of document.querySelectorAll(".command")) {
  const code = command.querySelector("code");
  const button = command.appendChild(document.createElement("button"));
  button.textContent = "Copy";
  button.ariaLabel = `Copy ${code.textContent}`;
  button.addEventListener("click", async () => {
    button.focus(); // Safari does not focus a button that is clicked
    button.textContent = (await copy(code)) ? "Copied" : "Press Ctrl+C";
    speak(button.textContent);
  });
  button.addEventListener("blur", () => {
    button.textContent = "Copy";
    speak("");
  });
}
