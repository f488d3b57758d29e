output "stack_name" {
  description = "For `node-drainer --stack`."
  value       = aws_cloudformation_stack.drainer.name
}

output "function_name" {
  description = "The function that drains nodes."
  value       = one(values(aws_cloudformation_stack.drainer.outputs))
}
