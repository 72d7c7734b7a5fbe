# Writes more_cases.json: Rscript more_formulas.R, in this folder. It needs rms and jsonlite.
library(splines)
rcs <- function(x, parms = 5) unclass(rms::rcs(x, parms))[, ]
d <- read.csv("data.csv", na.strings = "")
d$flag <- d$flag == "True"
terms <- c(
  "I(chol > 240 | age > 60)", "I(!(chol > 240))", "I(smoke == 'never')", "I(smoke != 'never' & age > 50)",
  "ifelse(chol > 240, 'high', 'low')", "ifelse(is.na(smoke), 'unknown', smoke)", "ifelse(age > 50, chol, 200)",
  "ifelse(is.na(chol), mean(chol, na.rm = TRUE), chol) + is.na(chol)", "I(!is.na(packs)) * age",
  "ns(ifelse(cigs > 0, packs, 0), 3)", "cut(ifelse(is.na(chol), 0, chol), c(-1, 0, 200, Inf))",
  "addNA(cut(chol, c(0, 200, Inf)))", "addNA(factor(chol > 240))", "interaction(sex, smoke)", "paste(sex, smoke)",
  "paste0(sex, educ)", "pmin(chol, 240, na.rm = TRUE)", "pmax(chol, age * 4, 210)", "I(smoke %in% c('never', NA))",
  "I((chol > 240) + (packs > 10))", "ifelse(chol > 240, TRUE, FALSE):age", "as.numeric(chol > 240)",
  "I(age > median(chol, na.rm = TRUE) / 4)", "factor(ifelse(cigs == 0, 'none', ifelse(packs > 20, 'many', 'few')))",
  "(chol > 240) * sex", "(!flag) + age", "(age > 50 & sex == 'M') + bmi", "(age > 50 | flag):bmi",
  "cut(age, 10 * (1:9))", "cut(age, seq(0, 100, length.out = 5))", "cut(age, c(0, 3:6 * 10, Inf))",
  "cut(age, seq(from = 100, to = 0, by = -25))", "ns(age, knots = c(30, 50) + 5)", "I(educ %in% c(1:2, 5))",
  "I(educ %in% (5:1)[2])", "I(age > range(age)[2] / 2)", "I(-2^2 * age + x)",
  "I(age %% 10 %/% 3 * x)", "I(age / 7 %/% 2 + x)", "ns(age, 3)[, 2]", "bs(age, 5)[, 2:3]", "0 + ns(re74, 4)",
  "0 + bs(cigs, df = 6)", "bs(cigs, df = 4)", "ns(-re74, 4)", "ns(educ, 3)", "bs(educ, df = 4, degree = 2)",
  "ns(age, knots = c(40, 40, 60))", "rcs(re74, 4)", "rcs(cigs, 3)", "rcs(cigs, 5)", "rcs(educ, 3)", "rcs(bmi, 7)",
  "rcs(chol, 4)", "rcs(pmin(bmi, 30), 4)", "0 + rcs(age, 4):x", "I(ordered(stage) > 'II')",
  "I(factor(race, levels = c('white', 'hispan', 'black'), ordered = TRUE) >= 'hispan')",
  "as.numeric(relevel(factor(educ * 10), ref = 2))", "as.numeric(factor(educ, levels = 5:1))",
  "as.character(educ)"
)
cases <- lapply(paste("treat ~", terms), function(formula) {
  fit <- suppressWarnings(suppressMessages(glm(as.formula(formula), binomial, d, control = list(epsilon = 1e-12))))
  list(formula = formula, may_refuse = FALSE, n = nobs(fit), deviance = deviance(fit), first_scores = unname(fitted(fit)[1:3]))
})
writeLines(c("[", paste(sapply(cases, jsonlite::toJSON, auto_unbox = TRUE, digits = 10), collapse = ",\n"), "]"), "more_cases.json")
