# Domain upsampling at the end of training (Blakeney et al. 2024), with the paper's shares:
#   curate run anneal --input crawl=A --input clean=B --input domain=C --input code=D --output OUT
# `crawl` is a large web crawl, `clean` a smaller and better one, and `domain` such as papers, books and maths.
# It makes the largest mixture that repeats nothing. For a budget, add: --set mix.tokens=100B
sources: {crawl: {}, clean: {}, domain: {}, code: {}}
mix:
  phases:
    - {share: 0.8, weights: {crawl: 34.35, clean: 36.70, domain: 7.17, code: 21.78}}
    - {share: 0.2, weights: {crawl: 0, clean: 30, domain: 35, code: 35}}
