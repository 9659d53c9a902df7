vars:
  lake: ../../../out/flights-dev
