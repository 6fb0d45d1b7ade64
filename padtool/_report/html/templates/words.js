"use strict";
// A browser breaks a line behind any hyphen, so that --shape would read as "-" and "-shape".
function keepWordsWhole(root) {
  for (const part of root.querySelectorAll("code, li, p")) {
    for (const text of [...part.childNodes].filter(node => node.data?.includes("-"))) {
      const pieces = text.data.split(/(\s+)/).map(word => (
        word.includes("-")
          ? Object.assign(document.createElement("span"), { className: "word", textContent: word })
          : word
      ));
      text.replaceWith(...pieces);
    }
  }
}
keepWordsWhole(document);
