# A folder is a stack too, and this file holds its settings.
namespace: shop
dependsOn: [site]
