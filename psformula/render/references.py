"""The works that estimators, reports and the manual cite, by their short citations."""

REFERENCES = {
    "Abadie and Imbens 2006": "Large sample properties of matching estimators for average treatment effects. "
    "Econometrica 74, 235-267.",
    "Abadie and Imbens 2016": "Matching on the estimated propensity score. Econometrica 84, 781-807.",
    "Abadie and Spiess 2022": "Robust post-matching inference. Journal of the American Statistical Association 117, "
    "983-995.",
    "Ahrens, Hansen, Schaffer and Wiemann 2025": "Model averaging and double machine learning. Journal of Applied "
    "Econometrics 40, 249-269.",
    "Austin 2009": "Balance diagnostics for comparing the distribution of baseline covariates between treatment "
    "groups in propensity-score matched samples. Statistics in Medicine 28, 3083-3107.",
    "Austin, Jembere and Chiu 2018": "Propensity score matching and complex surveys. Statistical Methods in Medical "
    "Research 27, 1240-1257.",
    "Bang and Robins 2005": "Doubly robust estimation in missing data and causal inference models. Biometrics 61, "
    "962-973.",
    "Barnard and Rubin 1999": "Small-sample degrees of freedom with multiple imputation. Biometrika 86, 948-955.",
    "Bartlett, Seaman, White and Carpenter 2015": "Multiple imputation of covariates by fully conditional "
    "specification: accommodating the substantive model. Statistical Methods in Medical Research 24, 462-487.",
    "Bell and McCaffrey 2002": "Bias reduction in standard errors for linear regression with multi-stage samples. "
    "Survey Methodology 28, 169-181.",
    "Brookhart, Schneeweiss, Rothman, Glynn, Avorn and Stürmer 2006": "Variable selection for propensity score "
    "models. American Journal of Epidemiology 163, 1149-1156.",
    "Cameron, Gelbach and Miller 2011": "Robust inference with multiway clustering. Journal of Business and Economic"
    " Statistics 29, 238-249.",
    "Chernozhukov and others 2018": "Double/debiased machine learning for treatment and structural parameters. "
    "Econometrics Journal 21, C1-C68.",
    "Clogg and others 1991": "Multiple imputation of industry and occupation codes in census public-use samples "
    "using Bayesian logistic regression. Journal of the American Statistical Association 86, 68-78.",
    "Cochran 1968": "The effectiveness of adjustment by subclassification in removing bias in observational studies."
    " Biometrics 24, 295-313.",
    "Cochran 1977": "Sampling Techniques, 3rd edition. Wiley.",
    "Cox 1958": "Two further applications of a model for binary regression. Biometrika 45, 562-565.",
    "Crump, Hotz, Imbens and Mitnik 2009": "Dealing with limited overlap in estimation of average treatment effects."
    " Biometrika 96, 187-199.",
    "Daniel, Zhang and Farewell 2021": "Making apples from oranges: comparing noncollapsible effect estimators and "
    "their standard errors after adjustment for different covariate sets. Biometrical Journal 63, 528-557.",
    "Dehejia and Wahba 1999": "Causal effects in nonexperimental studies: reevaluating the evaluation of training "
    "programs. Journal of the American Statistical Association 94, 1053-1062.",
    "Efron 1979": "Bootstrap methods: another look at the jackknife. Annals of Statistics 7, 1-26.",
    "Friedman and Popescu 2008": "Predictive learning via rule ensembles. Annals of Applied Statistics 2, 916-954.",
    "Gelman, Carlin, Stern, Dunson, Vehtari and Rubin 2013": "Bayesian Data Analysis, 3rd edition. CRC Press.",
    "Grambsch and Therneau 1994": "Proportional hazards tests and diagnostics based on weighted residuals. "
    "Biometrika 81, 515-526.",
    "Hainmueller 2012": "Entropy balancing for causal effects. Political Analysis 20, 25-46.",
    "Hausman 1978": "Specification tests in econometrics. Econometrica 46, 1251-1271.",
    "Heckman, Ichimura and Todd 1998": "Matching as an econometric evaluation estimator. Review of Economic Studies "
    "65, 261-294.",
    "Hernán and Robins 2020": "Causal Inference: What If. Chapman and Hall/CRC.",
    "Hirano and Imbens 2004": "The propensity score with continuous treatments. In Gelman and Meng (eds.), Applied "
    "Bayesian Modeling and Causal Inference from Incomplete-Data Perspectives, 73-84. Wiley.",
    "Iacus, King and Porro 2012": "Causal inference without balance checking: coarsened exact matching. Political "
    "Analysis 20, 1-24.",
    "Imai and Ratkovic 2014": "Covariate balancing propensity score. Journal of the Royal Statistical Society B 76, "
    "243-263.",
    "Imai and van Dyk 2004": "Causal inference with general treatment regimes: generalizing the propensity score. "
    "Journal of the American Statistical Association 99, 854-866.",
    "Kang and Schafer 2007": "Demystifying double robustness: a comparison of alternative strategies for estimating "
    "a population mean from incomplete data. Statistical Science 22, 523-539.",
    "Kennedy, Ma, McHugh and Small 2017": "Non-parametric methods for doubly robust estimation of continuous "
    "treatment effects. Journal of the Royal Statistical Society B 79, 1229-1245.",
    "Korn and Graubard 1990": "Simultaneous testing of regression coefficients with complex survey data: use of "
    "Bonferroni t statistics. The American Statistician 44, 270-276.",
    "Korn and Graubard 1998": "Confidence intervals for proportions with small expected number of positive counts "
    "estimated from survey data. Survey Methodology 24, 193-201.",
    "LaLonde 1986": "Evaluating the econometric evaluations of training programs with experimental data. American "
    "Economic Review 76, 604-620.",
    "Li, Morgan and Zaslavsky 2018": "Balancing covariates via propensity score weighting. Journal of the American "
    "Statistical Association 113, 390-400.",
    "MacKinnon and White 1985": "Some heteroskedasticity-consistent covariance matrix estimators with improved "
    "finite sample properties. Journal of Econometrics 29, 305-325.",
    "McCandless, Gustafson and Austin 2009": "Bayesian propensity score analysis for observational data. Statistics "
    "in Medicine 28, 94-112.",
    "Morris, White and Crowther 2019": "Using simulation studies to evaluate statistical methods. Statistics in "
    "Medicine 38, 2074-2102.",
    "Newey and Stoker 1993": "Efficiency of weighted average derivative estimators and index models. Econometrica "
    "61, 1199-1223.",
    "Rao and Wu 1988": "Resampling inference with complex survey data. Journal of the American Statistical "
    "Association 83, 231-241.",
    "Robins 1986": "A new approach to causal inference in mortality studies with a sustained exposure period. "
    "Mathematical Modelling 7, 1393-1512.",
    "Robins and Finkelstein 2000": "Correcting for noncompliance and dependent censoring in an AIDS clinical trial "
    "with inverse probability of censoring weighted (IPCW) log-rank tests. Biometrics 56, 779-788.",
    "Robins, Hernán and Brumback 2000": "Marginal structural models and causal inference in epidemiology. "
    "Epidemiology 11, 550-560.",
    "Robins, Mark and Newey 1992": "Estimating exposure effects by modelling the expectation of exposure conditional"
    " on confounders. Biometrics 48, 479-495.",
    "Robins, Rotnitzky and Zhao 1994": "Estimation of regression coefficients when some regressors are not always "
    "observed. Journal of the American Statistical Association 89, 846-866.",
    "Rosenbaum 1989": "Optimal matching for observational studies. Journal of the American Statistical Association "
    "84, 1024-1032.",
    "Rosenbaum 1991": "A characterization of optimal designs for observational studies. Journal of the Royal "
    "Statistical Society B 53, 597-610.",
    "Rosenbaum 2002": "Observational Studies, 2nd edition. Springer.",
    "Rosenbaum and Rubin 1983": "The central role of the propensity score in observational studies for causal "
    "effects. Biometrika 70, 41-55.",
    "Rosenbaum and Rubin 1984": "Reducing bias in observational studies using subclassification on the propensity "
    "score. Journal of the American Statistical Association 79, 516-524.",
    "Rubin 1976": "Inference and missing data. Biometrika 63, 581-592.",
    "Rubin 1981": "The Bayesian bootstrap. Annals of Statistics 9, 130-134.",
    "Scharfstein, Rotnitzky and Robins 1999": "Adjusting for nonignorable drop-out using semiparametric nonresponse "
    "models. Journal of the American Statistical Association 94, 1096-1120, with a rejoinder.",
    "Stefanski and Boos 2002": "The calculus of M-estimation. The American Statistician 56, 29-38.",
    "Stephens, Nobre, Moodie and Schmidt 2023": "Causal inference under mis-specification: adjustment based on the "
    "propensity score. Bayesian Analysis 18, 639-694.",
    "Tübbicke 2022": "Entropy balancing for continuous treatments. Journal of Econometric Methods 11, 71-89.",
    "van Buuren and Groothuis-Oudshoorn 2011": "mice: multivariate imputation by chained equations in R. Journal of "
    "Statistical Software 45(3).",
    "van der Laan and Gruber 2012": "Targeted minimum loss based estimation of causal effects of multiple time point"
    " interventions. International Journal of Biostatistics 8(1), article 9.",
    "van der Laan and Rubin 2006": "Targeted maximum likelihood learning. International Journal of Biostatistics "
    "2(1), article 11.",
    "VanderWeele and Ding 2017": "Sensitivity analysis in observational research: introducing the E-value. Annals of"
    " Internal Medicine 167, 268-274.",
    "Welch 1951": "On the comparison of several mean values: an alternative approach. Biometrika 38, 330-336.",
    "White and Royston 2009": "Imputing missing covariate values for the Cox model. Statistics in Medicine 28, "
    "1982-1998.",
    "Wooldridge 2007": "Inverse probability weighted estimation for general missing data problems. Journal of "
    "Econometrics 141, 1281-1301.",
    "Zou and Donner 2008": "Construction of confidence limits about effect measures: a general approach. Statistics "
    "in Medicine 27, 1693-1702.",
}
