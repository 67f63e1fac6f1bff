namespace: shop
dependsOn: [shop]
