import { h } from "../lib/dom.js";

/** Advice and notes put commands and settings between backticks. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));
