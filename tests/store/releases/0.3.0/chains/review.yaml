steps: {sign: {program: note, pause_before: true}}
rules: [TRUE -> START sign, sign COMPLETED -> END sign.ERROR_CODE]
