# Fits the task in a folder once for each tolerance on standard input, and prints the time it took.
suppressMessages(library(glmnet))
words <- commandArgs(trailingOnly = TRUE)
setwd(words[1])
numbers <- function(name) readBin(name, "double", file.size(name) / 8)
y <- numbers("y")
alphas <- numbers("alphas")
folds <- numbers("folds") + 1
X <- if (file.exists("starts")) {
  starts <- numbers("starts")
  sparseMatrix(numbers("rows"), p = starts, x = numbers("X"), index1 = FALSE, dims = c(length(y), length(starts) - 1))
} else {
  matrix(numbers("X"), length(y))
}
family <- c(linear = "gaussian", logistic = "binomial", softmax = "multinomial")[[words[2]]]
glmnet.control(fdev = 0, devmax = 1)
run <- function(fitter, tol, ...) {
  fitter(X, y, family = family, alpha = as.numeric(words[3]), lambda = alphas, standardize = FALSE,
         thresh = tol, maxit = 1e8, ...)
}
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  tol <- as.numeric(line)
  invisible(gc())
  start <- Sys.time()
  result <- if (length(folds)) run(cv.glmnet, tol, foldid = folds, type.gaussian = "covariance") else run(glmnet, tol)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  fit <- if (length(folds)) result$glmnet.fit else result
  by_class <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  writeBin(as.numeric(fit$a0), "intercept")
  writeBin(as.numeric(do.call(rbind, lapply(by_class, as.matrix))), "coef")
  # A classifier's deviance is twice its log loss.
  writeBin(as.numeric(result$cvm) / if (family == "gaussian") 1 else 2, "curve")
  cat(seconds, "\n")
  flush(stdout())
}
