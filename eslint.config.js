import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", ".tools", "listener/ui/vendor"] },
  js.configs.recommended,
  { files: ["listener/ui/**", "tests/browser/**"], languageOptions: { globals: globals.browser } },
  { files: ["bench/**", "tests/browser/**", "tests/qstash/**", "tests/webhooks/**"], languageOptions: { globals: globals.node } },
];
