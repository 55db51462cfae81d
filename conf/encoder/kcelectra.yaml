name: kcelectra
source: beomi/KcELECTRA-base
revision: v2022  # its main branch has another vocabulary
