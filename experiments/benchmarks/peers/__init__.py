"""softarm beside SoRoMoX and PyElastica, on equal work and at equal error."""
