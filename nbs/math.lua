-- Write each formula as MathML without the hidden copy of its TeX, which the search would index and show.
function Math(formula)
  local options = { html_math_method = PANDOC_WRITER_OPTIONS.html_math_method }
  local html = pandoc.write(pandoc.Pandoc(pandoc.Plain(formula)), "html", options)
  assert(html:find("<math", 1, true), "This formula has no MathML form: " .. formula.text)
  return pandoc.RawInline("html", (html:gsub("<annotation .-</annotation>", "")))
end
