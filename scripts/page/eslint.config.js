import js from "@eslint/js";
import globals from "globals";

// Paths are from the root of the repository, where `scripts/check-page` runs ESLint.
export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
  },
  {
    files: ["src/**"],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Text must stay text.",
        })),
      ],
    },
  },
  { files: ["scripts/**"], languageOptions: { globals: globals.node } },
];
